"""Finds in a run the checkpoints that several ranks write, and what made the names of their folders."""

import linecache
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from auditor.rule import Collective, Recording, Sighting

from ._files import FileUsed, files_used, on_several_ranks

_FRAMEWORKS = ("deepspeed", "accelerate", "transformers", "lightning", "pytorch_lightning", "lightning_fabric")
# A line that only times something keeps the number as it is.
_MAKES_TEXT = re.compile(r"\b(int|round|floor|str|format)\(|\bf[\"']|%")
_READS_THE_CLOCK = re.compile(r"(now|today)\(|time\(\)|\btime\.strftime\([^,]*\)")
_NUMBER = re.compile(r"\d+")
_NEARBY_LINES = 5
_LINE_AND_FOLDER = attrgetter("stack", "step", "folder")


class NameMade(Sighting, frozen=True):
    """The project drew a text from something that each process has its own of."""

    # `clock` is a formatted time, and `seconds` the whole part of `time.time()`.
    source: Literal["clock", "seconds", "pid", "uuid", "random"]
    text: str
    # The process's command or environment had that text already.
    was_given: bool
    # The collectives that the process had issued.
    collectives: int

    def part_of(self, folder: str) -> str | None:
        """A random name may be cut short, and a uuid may have lost its hyphens."""
        forms = [self.text]
        if self.source in ("uuid", "random") and len(self.text) > 6:
            wholes = (self.text, self.text.replace("-", ""))
            forms += [whole[:length] for length in range(len(self.text), 3, -1) for whole in wholes]
        return next((form for form in forms if re.search(rf"(?<![0-9]){re.escape(form)}", folder)), None)


class Checkpoint(NamedTuple):
    """What one line saved in one step."""

    # The first file of each rank.
    files: list[FileUsed]
    # For each of them, what the rank itself made of its folder's name. Empty unless all ranks made a part.
    names: list[NameMade]

    @property
    def folders(self) -> list[str]:
        return [file.folder for file in self.files]

    @property
    def is_sharded(self) -> bool:
        return len({PurePosixPath(file.path).name for file in self.files}) > 1

    @property
    def is_split(self) -> bool:
        """Its folders differ, and not by the ranks' numbers."""
        return not _differ_by_rank_alone(self.folders, self.files)


def checkpoints(recording: Recording) -> Iterator[Checkpoint]:
    uses, made = [used for used in files_used(recording) if used.role == "rank"], recording.sightings(NameMade)
    # A rank that reads a file back, moves or removes it has used it as scratch space.
    scratch = {(used.pid, used.path) for used in uses if used.use in ("read", "move", "remove")}
    saves = [
        used
        for used in uses
        if used.holds_tensors and used.step
        if _is_a_frameworks(used) or not {(used.pid, used.path), (used.pid, used.folder)} & scratch
    ]
    for files in on_several_ranks(saves, _counterparts(saves).__getitem__):
        names = [_own_name(recording, file, made) for file in files]
        yield Checkpoint(files, list(filter(None, names)) if all(names) else [])


def _counterparts(saves: list[FileUsed]) -> dict[FileUsed, Hashable]:
    """A line may save to several folders. Those that the ranks do not share are paired by their depth and order."""
    shared = {_LINE_AND_FOLDER(one) for one, *_ in on_several_ranks(saves, _LINE_AND_FOLDER)}
    own: defaultdict[Hashable, dict[str, int]] = defaultdict(dict)
    keys: dict[FileUsed, Hashable] = {}
    for save in saves:
        if _LINE_AND_FOLDER(save) in shared:
            keys[save] = _LINE_AND_FOLDER(save)
        else:
            place = (save.stack, save.step, save.path.count("/"))
            folders = own[save.rank, place]
            keys[save] = place, folders.setdefault(save.folder, len(folders))
    return keys


def is_misplaced(recording: Recording, checkpoint: Checkpoint) -> bool:
    """The ranks disagree on its folder, or agree only because their clocks did."""
    files, names = checkpoint
    if names and not _is_a_frameworks(files[0]) and _has_a_folder_for_each_rank(checkpoint):
        return False
    # Each node keeps a whole copy, as it must where they share no file system.
    if not checkpoint.is_sharded and recording.on_different_nodes(file.rank for file in files):
        return False
    if checkpoint.is_split:
        return bool(names) or (checkpoint.is_sharded and _is_a_frameworks(files[0]))
    if not names or len({file.path for file in files}) == 1:
        return False
    is_a_time = all(name.source == "clock" or _is_made_a_text(recording, name) for name in names)
    return is_a_time and not any(_may_be_shared(recording, *each) for each in zip(names, files, strict=True))


def _is_a_frameworks(file: FileUsed) -> bool:
    return file.package in _FRAMEWORKS or file.path.endswith(".distcp")


def _own_name(recording: Recording, file: FileUsed, made: list[NameMade]) -> NameMade | None:
    own = [name for name in made if name.pid == file.pid and name.step <= file.step and name.part_of(file.folder)]
    return min(own, key=lambda name: name.source == "seconds" and not _is_made_a_text(recording, name), default=None)


def _is_made_a_text(recording: Recording, name: NameMade) -> bool:
    return name.source == "seconds" and bool(_MAKES_TEXT.search(_line_of(recording, name)))


def _line_of(recording: Recording, name: NameMade) -> str:
    return linecache.getline(str(recording.root / name.stack[-1].path), name.stack[-1].line)


def _has_a_folder_for_each_rank(checkpoint: Checkpoint) -> bool:
    """As `run_<time>_rank1`, where the folder that has the time is meant to be the rank's own."""
    rests = set()
    for name, folder in zip(checkpoint.names, checkpoint.folders, strict=True):
        before, _, after = folder.partition(name.part_of(folder) or name.text)
        rests.add((before, after.partition("/")[0]))
    return len(rests) > 1


def _differ_by_rank_alone(folders: list[str], files: list[FileUsed]) -> bool:
    """The number of a rank, a stage or a GPU is no greater than the count of ranks."""
    if len({_NUMBER.sub("0", folder) for folder in folders}) > 1:
        return False
    ranks = [file.rank or 0 for file in files]
    for numbers in zip(*([int(digits) for digits in _NUMBER.findall(folder)] for folder in folders), strict=True):
        if len(set(numbers)) > 1 and max(numbers) > max(ranks) + 1:
            return False
    return True


def _may_be_shared(recording: Recording, name: NameMade, file: FileUsed) -> bool:
    """Whether the rank may have got the same text, or the time in it, from another process."""
    launchers = [one for one in recording.sightings(NameMade) if one.role == "launcher"]
    if name.was_given or any(one.text == name.text for one in launchers):
        return True
    reads = [used for used in files_used(recording) if used.pid == file.pid and used.use == "read" and not used.package]
    if any(used.step == name.step and used.collectives > name.collectives for used in reads):
        return True
    start = name.collectives if _READS_THE_CLOCK.search(_line_of(recording, name)) else 0
    calls = recording.by_rank[file.rank or 0].collectives[start : file.collectives]
    return any(_may_carry(call, name) for call in calls if call.step >= name.step)


def _may_carry(call: Collective, name: NameMade) -> bool:
    asked_for = call.site.library.function if call.site.library else call.name
    if call.name == "broadcast_object_list" or re.search("broadcast|recv|scatter_object|gather_object", asked_for):
        return True
    return call.step == name.step and _is_beside(call, name) and bool(re.search("gather|reduce", asked_for))


def _is_beside(call: Collective, name: NameMade) -> bool:
    """Within a few lines of the one that made the name, itself or through a helper."""
    at = name.stack[-1]
    return any(frame.path == at.path and abs(frame.line - at.line) <= _NEARBY_LINES for frame in call.site.stack)
