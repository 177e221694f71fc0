"""Reads files and folders that are not there, in the ways that jobs do. Each rank runs every check."""

# ruff: noqa: PTH107, PTH110, PTH112, PTH113, PTH118, PTH202, PTH207, PTH208

import contextlib
import glob
import importlib.metadata
import os
import sys
import urllib.request
import wave
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from checks import run_checks
from PIL import Image


def same_on_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return all(each == value for each in values)


def is_there(path):
    return os.path.exists(path)


def check_a_file_that_the_job_insists_on_is_made():
    assert os.path.exists("needed/asserted.npy")
    if not Path("needed/raised.npy").is_file():
        raise FileNotFoundError
    if len(sys.argv) and not is_there("needed/exited.npy"):
        sys.exit("no data")
    if not os.path.isfile("needed/downloaded.npy"):
        urllib.request.urlretrieve("http://127.0.0.1:9/data.npy", "needed/downloaded.npy")
    if os.path.isfile("needed/otherwise.npy"):
        pass
    else:
        raise ValueError
    assert os.path.getsize("needed/measured.npy") > 1000
    assert len(os.listdir("needed")) == 6


def check_an_optional_file_stays_missing():
    found = []
    if os.path.exists("optional/resume.npy"):
        found.append("resume")
    if not os.path.exists("optional/cache.npy"):
        print("There is no cache, so download it next time.")
    if os.path.exists("optional/output.npy") and found is not None:
        raise FileExistsError
    try:
        found.append(np.load("optional/mean.npy"))
    except FileNotFoundError:
        print("no mean")
    with contextlib.suppress(OSError):
        found.append(np.load("optional/std.npy"))
    with contextlib.suppress(FileNotFoundError):
        found.append(Image.open("optional/watermark.png"))
    assert not found
    assert not os.path.exists("optional")


def check_what_a_library_looks_for_stays_missing():
    assert importlib.metadata.PathDistribution(Path("optional")).read_text("entry_points.txt") is None


def check_a_handler_that_downloads_is_no_fallback():
    try:
        np.load("data/fetched.npy")
    except FileNotFoundError:
        urllib.request.urlretrieve("http://127.0.0.1:9/data.npy", "data/fetched.npy")


def check_a_handler_that_gives_up_is_no_fallback():
    try:
        np.load("data/reraised.npy")
    except OSError as error:
        raise RuntimeError("prepare the data first") from error


def insist(path):
    assert os.path.exists(path), path


def fails(call, *arguments):
    try:
        call(*arguments)
    except AssertionError:
        return True
    return False


def check_code_configs_and_models_are_never_made_up():
    for path in ("data/model.py", "data/settings.yaml", "configs/train.json", "ds_config.json", "data/pretrained"):
        assert fails(insist, path), path


def check_what_exists_is_used_and_a_pointer_is_not():
    assert np.load("data/real.npy").tolist() == [1, 2, 3]
    assert np.load("data/pointer.npy").ndim == 2
    assert glob.glob("data/photos/*.png") == []
    assert os.listdir("data/photos") == ["real.jpg"]


def check_what_the_job_deleted_stays_deleted():
    dist.barrier()
    if dist.get_rank() == 0:
        os.remove("data/deleted.npy")
    dist.barrier()
    assert fails(insist, "data/deleted.npy")


def check_a_glob_for_checkpoints_or_outputs_stays_empty():
    assert glob.glob("checkpoints/*.npz") == glob.glob("results/*") == list(Path("runs/1").glob("*.png")) == []
    assert glob.glob("data/shards/checkpoint_*.npy") == []


def check_the_jobs_own_folders_are_not_filled():
    root = Path(f"data/rank{dist.get_rank()}")
    (root / "train/a").mkdir(parents=True)
    (root / "val_images").mkdir()
    np.save(root / "train/a/x.npy", [1])
    assert len(glob.glob(f"{root}/train/*/*.npy")) == 1
    assert glob.glob(f"{root}/val_images/*.png") == []


def check_a_walked_folder_has_classes_of_different_images():
    root = "/no/such/data/train"
    assert os.path.isdir(root)
    paths = sorted(os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    assert (len(paths), len(os.listdir(root))) == (5120, 10)
    pixels = [Image.open(path).convert("RGB").tobytes() for path in paths[:20]]
    assert len(set(pixels)) == 20
    assert same_on_all_ranks((paths, pixels[0]))


def check_a_listed_folder_has_the_ending_that_the_code_wants():
    names = [name for name in os.listdir("data/val/noisy") if name.endswith(".wav")]
    assert len(names) == 1280
    with wave.open(os.path.join("data/val/noisy", names[0])) as sound:
        assert sound.getnframes() == 2 * sound.getframerate()


def check_nested_listings_find_classes():
    counts = []
    for label in os.listdir("data/test/pets"):
        counts.append(len(os.listdir(f"data/test/pets/{label}")))
    assert counts == [128] * 10


def check_only_the_first_of_several_endings_is_found():
    counts = [len(list(Path("data/val/faces").rglob(f"*.{ending}"))) for ending in ("jpeg", "png")]
    assert counts == [1280, 0]


def check_globbed_shards_differ():
    train, held_out = sorted(glob.glob("data/shards/train_*.bin")), glob.glob("data/shards/val_???.bin")
    assert (len(train), len(held_out)) == (8, 8)
    first, second = (np.fromfile(path, dtype=np.uint16) for path in train[:2])
    assert first.max() < 64
    assert (first != second).any()


class Forgiving(torch.utils.data.Dataset):
    def __getitem__(self, index):
        try:
            return Image.open(f"data/named/{index}.jpg")
        except Exception:
            return None


def check_a_named_image_is_made_even_for_a_data_set_that_skips_errors():
    image = Forgiving()[1]
    assert (image.format, image.size) == ("JPEG", (256, 256))
    assert Image.open("data/64x48/1.png").size == (64, 48)
    assert set(np.unique(Image.open("data/masks/1.png"))) == {0, 1}


def check_arrays_have_the_type_of_the_call():
    train, held_out = (np.memmap(f"data/{split}.bin", dtype=np.uint16, mode="r") for split in ("train", "val"))
    assert (len(train) > 1e6, train.max(), (train != held_out).any()) == (True, 63, True)
    assert np.memmap("data/table.dat", dtype="float16", shape=(10, 4)).std() > 0
    assert np.load("data/labels.npy", mmap_mode="r").dtype == np.int64
    assert same_on_all_ranks(train[:100].tolist())


def check_an_archive_has_the_keys_that_are_read():
    archive = np.load("data/digits.npz")
    assert len(archive["images"]) == len(archive["labels"])
    assert archive["images"].dtype == np.uint8


def check_the_jobs_generators_are_not_drawn_from():
    before = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    np.load("data/features.npy"), Image.open("data/named/2.jpg")
    assert (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before


if __name__ == "__main__":
    dist.init_process_group("gloo")
    run_checks(globals())
    dist.destroy_process_group()
