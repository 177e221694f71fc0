"""Makes up a data folder. Its files begin as Git LFS pointers, and each gets its content when it is first read."""

from __future__ import annotations

import hashlib
import os
import random
import re
from posix import open as unredirected_open

from ._makers import maker_for
from ._missing import JOB, LFS_POINTER, is_absent, may_plant, resolve, shown, words_of

# Five steps of 256 samples on four ranks.
SAMPLES = 5120
_HELD_OUT_SAMPLES = 1280
SHARDS = 8
_CLASSES = 10
_HELD_OUT = re.compile(r"\b(val|valid|validation|test|eval|evaluation|dev)\d*\b")
_WILDCARD = re.compile(r"\*+|\?|\[([^\]])[^\]]*\]")
_BESIDE_DATA = re.compile(r"\..*|(?i:readme|license).*|__pycache__|.*\.(py|sh|md|ipynb)")


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(words_of(name)))


def make_folder(name: str) -> None:
    """An empty one, which is filled when the job lists it."""
    if is_absent(resolved := resolve(name)) and may_plant(resolved):
        JOB.overlay.plant(_record(resolved), b"")
        JOB.overlay.plant_folder(resolved)
        JOB.probe.stood_in("data", shown(name), "a folder with only the files that the job asks for")


def is_made_up(resolved: str) -> bool:
    return JOB.overlay.is_planted(_record(resolved))


def is_bare(resolved: str) -> bool:
    """Whether the folder is missing, or has no data in it but what is made up. One that the job made is its own."""
    if not JOB.overlay.exists(resolved):
        return is_absent(resolved)
    try:
        names = JOB.overlay.names_in(resolved)
    except OSError:
        return False
    if not names and _is_only_in_shadow(resolved):
        return is_made_up(resolved)
    paths = (os.path.join(resolved, name) for name in names if not _BESIDE_DATA.fullmatch(name))
    return all(JOB.overlay.is_planted(path) or (_is_only_in_shadow(path) and is_bare(path)) for path in paths)


def is_filled(resolved: str) -> bool:
    return JOB.overlay.is_planted(_record(f"{resolved}/"))


def fill(folder: str, pattern: str) -> None:
    """With files that match the pattern. Each process that asks goes through it all, so none sees only a part."""
    resolved, maker = resolve(folder), maker_for(pattern)
    if maker is None or maker.kind != "data" or not may_plant(resolved):
        return
    # A job that tries one ending after another gets the first.
    record = _record(f"{resolved}/{os.path.splitext(os.path.basename(pattern))[0]} {maker.is_one_sample}")
    JOB.overlay.plant(record, os.fsencode(pattern))
    with open(JOB.overlay.copy_of(record) or record, "rb", opener=unredirected_open) as file:
        if os.fsdecode(file.read()) != pattern:
            return
    count = SHARDS
    if maker.is_one_sample or (pattern.endswith((".npy", ".npz")) and "/" in pattern):
        count = _HELD_OUT_SAMPLES if is_held_out(" ".join(resolved.split("/")[-2:])) else SAMPLES
    paths = list(dict.fromkeys(os.path.join(resolved, _matching(pattern, index)) for index in range(count)))
    if not is_filled(resolved):
        JOB.overlay.plant(_record(f"{resolved}/"), b"")
    # Each new name waits for the guardian. Ranks that go in different orders share that work.
    order = random.Random(os.getpid()).sample(paths, len(paths))
    JOB.overlay.plant_alike((path for path in order if is_absent(path)), LFS_POINTER)
    classes = f" in {min(count, _CLASSES)} folders" if "/" in pattern else ""
    JOB.probe.stood_in("data", shown(os.path.join(folder, pattern)), f"{len(paths):,} made-up files{classes}")


def _matching(pattern: str, index: int) -> str:
    *folders, file = pattern.split("/")
    return "/".join([*(_numbered(each, f"{index % _CLASSES}") for each in folders), _numbered(file, f"{index:05}")])


def _numbered(part: str, number: str) -> str:
    """The number goes to the first `*`, or digit by digit to each `?`."""
    pending = [number] if "*" in part else list(number)

    def filled(match: re.Match[str]) -> str:
        if match[0] == "?":
            return pending.pop() if pending and "*" not in part else "0"
        return match[1] or (pending.pop() if pending else "")

    return _WILDCARD.sub(filled, part)


def _is_only_in_shadow(path: str) -> bool:
    return JOB.overlay.has_changes(path) and JOB.overlay.for_reading(path) != path


def _record(key: str) -> str:
    """A path at which the job's processes leave word for each other."""
    return os.path.join(JOB.probe.orders.scratch, "made-up", hashlib.sha256(os.fsencode(key)).hexdigest())
