"""What every part of the probe in one process shares."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .journal import Journal
from .orders import Orders
from .pretrained import Pretrained
from .tracing.frames import ProjectFiles
from .tracing.imports import ImportHooks
from .tracing.listeners import Listeners
from .tracing.model_calls import ModelCalls
from .tracing.models import Models
from .tracing.operators import Operators
from .tracing.training_calls import TrainingCalls


class Crash(NamedTuple):
    error: BaseException
    # Those of its traceback, outermost first, and the project's lines among them.
    frames: list[FrameType]
    stack: list[dict[str, Any]]


class Probe:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.files = ProjectFiles(orders.root)
        self.journal = Journal(orders.journals, self.files)
        self.imports = ImportHooks(self.journal)
        self.pretrained = Pretrained(self.imports)
        self.operators = Operators()
        self.models = Models(self.files)
        self.listeners = Listeners(self.journal, on_real_gpus=orders.backend == "nvml")
        self.model_calls = ModelCalls(self.listeners)
        self.training_calls = TrainingCalls(self.listeners, self.files)
        # The optimizer steps that have ended in this process.
        self.step = 0
        # What to do as each of them ends, under a phrase that completes "could not".
        self.after_step: dict[str, Callable[[], None]] = {}
        # Likewise, who is to look at an error that ends this process.
        self.on_crash: dict[str, Callable[[Crash], None]] = {}
        # Counts a step of the given optimizer that its hooks do not show, as in the replay of a CUDA graph.
        self.count_step: Callable[[Any], None]
        # How often any `DataLoader` has been asked for a batch.
        self.batches = 0
        # They get how a file is used, such as "write", and its resolved path.
        self.on_file_use: list[Callable[[str, str], None]] = []
        # They get "open", "stat" or "list" and the job's name for a path, and may put something there first.
        self.before_read: list[Callable[[str, str], None]] = []
        self._stood_in: set[tuple[str, str]] = set()

    def saw(self, topic: str, stack: object = None, **fields: object) -> None:
        """For the `Sighting` class of that name. `stack` is an earlier `project_stack()`, else the present one."""
        at = self.files.project_stack() if stack is None else stack
        self.journal.write("seen", topic=topic, fields={"stack": at, "step": self.step, **fields})

    def stood_in(self, kind: str, name: str, detail: str, *, true_shapes: bool = False, by_rank: bool = False) -> None:
        """Names a stand-in in the report. The parameters are the fields of `StandIn`."""
        if (kind, name) not in self._stood_in:
            self._stood_in.add((kind, name))
            place: dict[str, Any] = next(reversed(self.files.project_stack()), {})
            fields = {"kind": kind, "name": name, "detail": detail, "true_shapes": true_shapes, "by_rank": by_rank}
            self.journal.write("stand-in", stand_in=fields | place)
