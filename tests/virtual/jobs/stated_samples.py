"""Data sets without data, for `--sample 'image=float32[3,4], label=int64<10'`."""

# ruff: noqa: PTH110, PTH207

import copy
import glob
import os
import pickle
import socket
import sys
import urllib.request
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from checks import raises, run_checks
from torch.utils.data import DataLoader, Dataset, IterableDataset


class Volumes(Dataset):
    def __init__(self, split):
        assert os.path.exists(f"data/{split}.h5")

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.volumes[index]


class Cropped(Volumes):
    def __init__(self, split):
        super().__init__(split)
        self.size = self.length


@dataclass
class Scans(Dataset):
    count: int

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.load(f"data/{index}.npy")


class Globbed(Dataset):
    def __init__(self):
        self.paths = glob.glob("data/*.nii")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.paths[index]


class Stream(IterableDataset):
    def __init__(self, rows=()):
        self.rows = rows

    def __iter__(self):
        yield from self.rows


class Squares(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 3:
            raise RuntimeError("sample 3 is missing")
        return index**2


class Broken(Dataset):
    def __init__(self):
        raise RuntimeError("the stride must be odd")


class Mistyped(Dataset):
    def __init__(self):
        if os.path.exists("data/cache.pkl"):
            self.cached = True
        raise RuntimeError("the column `lable` is missing")


class Remote(Dataset):
    def __init__(self, url):
        self.url = url

    def __len__(self):
        return len(urllib.request.urlopen(self.url).read())

    def __getitem__(self, index):
        return urllib.request.urlopen(f"{self.url}/{index}").read()


class Shards(Dataset):
    def __init__(self):
        for _ in range(50):
            look_up()


def look_up():
    # With this flag, no resolver is asked.
    with suppress(socket.gaierror):
        socket.getaddrinfo("shards.invalid", 443, flags=socket.AI_NUMERICHOST)


class Evens(Dataset):
    def __init__(self, whole):
        self.whole, self.indices = whole, range(0, len(whole), 2)

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return self.whole[self.indices[index]]


def is_stated(batch, *leading):
    image, label = batch["image"], batch["label"]
    shapes = (image.shape, image.dtype, label.shape, label.dtype)
    return shapes == ((*leading, 3, 4), torch.float32, leading, torch.int64) and label.max() < 10


def check_one_that_cannot_be_built_gives_samples():
    train, held_out = (Cropped(split) for split in ("train", "val"))
    assert (len(train), type(train)) == (5120, Cropped)
    assert is_stated(next(iter(DataLoader(train, batch_size=8))), 8)
    images = [train[0], train[1], held_out[0], pickle.loads(pickle.dumps(train))[0], copy.copy(train)[-5120]]
    assert [each["image"].equal(train[0]["image"]) for each in images] == [True, False, False, True, True]


def check_one_whose_first_read_fails_keeps_its_length():
    batches = list(DataLoader(Scans(6), batch_size=3, num_workers=1))
    assert [is_stated(batch, 3) for batch in batches] == [True, True]


def check_an_empty_one_gives_samples():
    assert len(Globbed()) == 5120
    assert is_stated(Globbed()[0])
    assert is_stated(next(iter(DataLoader(Stream(), batch_size=2))), 2)


def check_one_whose_server_is_out_of_reach_gives_samples_to_its_wrapper():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        evens = Evens(Remote(f"http://127.0.0.1:{deaf.getsockname()[1]}/tokens"))
    assert len(evens) == 2560 and evens[3]["image"].equal(evens.whole[6]["image"])


def check_only_a_data_set_stops_looking_up_an_unknown_host():
    asked = []
    sys.addaudithook(lambda event, args: event == "socket.getaddrinfo" and asked.append(args[0]))
    Shards()
    assert asked.count("shards.invalid") == 3
    look_up()
    assert asked.count("shards.invalid") == 4


def check_named_fields_are_attributes_too():
    batch = next(iter(DataLoader(Scans(6), batch_size=3, num_workers=1, pin_memory=True)))
    assert batch.image is batch["image"] and batch.label.shape == (3,)
    assert not hasattr(batch, "mask")


def check_one_that_works_is_left_alone():
    squares = Squares()
    assert (len(squares), squares[2], list(Stream([1, 2]))) == (4, 4, [1, 2])
    assert raises("sample 3", lambda: squares[3])


def check_another_fault_is_still_raised():
    assert raises("must be odd", Broken)
    assert raises("`lable`", Mistyped)


def check_lists_of_other_files_give_other_samples():
    first, second = (Volumes([name]) for name in ("s0", "s1"))
    assert not first[0]["image"].equal(second[0]["image"])


def check_an_array_outside_a_data_set_has_the_stated_shape():
    assert np.load("data/x.npy").shape == (5120, 3, 4)
    assert np.load("data/y.npy").max() == 9


if __name__ == "__main__":
    run_checks(globals())
