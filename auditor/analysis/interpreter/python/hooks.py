"""What the language asks of those who know the libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.timeline.events.base import Moment

if TYPE_CHECKING:
    from auditor.analysis.interpreter.python.machine import Machine


class Hooks(Protocol):
    def moment(self, m: Machine, guard: Condition) -> Moment: ...
