"""Every allocation and release on the virtual GPUs, in order. `model.probe_events.MemoryTraced` is the other side."""

from __future__ import annotations

import os
import sys
from enum import IntEnum
from functools import cache

from ..state import Probe
from ..tracing.frames import PROBE_FOLDER, frames_above
from ..virtual.meters import Block
from ..virtual.streams import stream_number

# Of torch's own code, these parts say why memory was taken. The rest only says how.
_TELLING_PARTS_OF_TORCH = ("torch/distributed/", "torch/optim/", "torch/nn/parallel/")
_EMPTY_CACHE = -1


class Kind(IntEnum):
    """What a block is for. A later one is the more specific, and replaces an earlier one."""

    ACTIVATIONS = 0
    BUFFERS = 1
    GRADIENTS = 2
    OPTIMIZER = 3
    PARAMETERS = 4
    GATHERED = 5


class Ledger:
    probe: Probe

    def __init__(self) -> None:
        self.phase = "set-up"
        # For each block, by its number: its GPU, its stream and the number of its site; and its kind.
        self._blocks: list[tuple[int, int, int]] = []
        self.kinds: list[Kind] = []
        self._sites: dict[tuple[str, int, str], int] = {}
        self._changes: list[tuple[int, int]] = []
        self._phases = [(0, 1, self.phase)]
        self._doubts: dict[str, str] = {}

    def enter(self, phase: str) -> None:
        self.phase = phase
        if self._phases[-1][1:] != (self.probe.step + 1, phase):
            self._phases.append((len(self._changes), self.probe.step + 1, phase))

    def resized(self, block: Block, size: int, kind: Kind) -> None:
        if block.number is None:
            site = self._sites.setdefault(self._site(), len(self._sites))
            block.number = len(self._blocks)
            self._blocks.append((block.meter.gpu, stream_number(block.index), site))
            self.kinds.append(kind)
        self._changes.append((block.number, size))

    def label(self, block: Block | None, kind: Kind) -> None:
        """For the block's whole life, since what it is for often shows only later."""
        if block and block.number is not None and kind > self.kinds[block.number]:
            self.kinds[block.number] = kind

    def kind_of(self, block: Block | None) -> Kind | None:
        return None if block is None or block.number is None else self.kinds[block.number]

    def empty_cache(self) -> None:
        self._changes.append((_EMPTY_CACHE, 0))

    def doubt(self, text: str, topic: str = "") -> None:
        """A sentence on why the job may need more than the figures. The first on each topic stands."""
        self._doubts.setdefault(topic or text, text)

    def doubt_shapes(self, operator: str, *, routing: bool) -> None:
        where = self.where()
        if routing:
            text = f"Expert routing at {where} was taken to be even. An uneven load can need more."
        else:
            text = f"The shape that `{operator}` gives at {where} depends on values, and an estimate has only zeros."
        self.doubt(text, "routing" if routing else where)

    @property
    def lines(self) -> list[tuple[str, int]]:
        """Those of the project that have allocated."""
        return [(path, line) for path, line, _ in self._sites]

    def name_of(self, filename: str, line: int) -> str:
        return f"{self.probe.files.path_of(filename) or _telling_name(filename) or filename}:{line}"

    def where(self) -> str:
        path, line, library = self._site()
        return f"{path}:{line}" if path else library

    def write(self) -> None:
        self.probe.journal.write(
            "trace",
            blocks=[(*block, kind.name.lower()) for block, kind in zip(self._blocks, self.kinds, strict=False)],
            sites=list(self._sites),
            changes=self._changes,
            phases=self._phases,
            doubts=list(self._doubts.values()),
            allocator_settings=os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", ""),
        )

    def _site(self) -> tuple[str, int, str]:
        """The project's innermost line, and the line beneath it that asked for the memory."""
        library, path_of = "", self.probe.files.path_of
        for frame in frames_above(sys._getframe(2)):
            filename = frame.f_code.co_filename
            if path := path_of(filename):
                return path, frame.f_lineno or 1, library
            if not library and (name := _telling_name(filename)):
                library = f"{name}:{frame.f_lineno}"
        return "", 0, library


@cache
def _telling_name(filename: str) -> str | None:
    name = filename.replace(os.sep, "/").rpartition("-packages/")[2]
    if filename.startswith(PROBE_FOLDER) or name in (filename, "deepspeed/utils/nvtx.py"):
        return None
    return None if name.startswith("torch/") and not name.startswith(_TELLING_PARTS_OF_TORCH) else name


LEDGER = Ledger()
