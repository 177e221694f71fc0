"""A finding and its parts."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "note"]
Confidence = Literal["high", "medium", "low"]
# A `fatal` fault stops the job. A maintainer would accept a fix for a `real` one, and might not for a `slight` one.
Harm = Literal["fatal", "real", "slight"]
# Why a fault may not happen. `report/doubts.py` has each in words.
Doubt = Literal[
    "uncalled", "not-launched", "one-process", "guessed", "unfollowed", "unknown-value", "may-be-meant", "needs-a-run",
    "unproven", "ranks-implied", "caller-implied", "conditional",
]  # fmt: skip
Verdict = Literal["confirmed", "not-reproduced", "not-exercised"]

SEVERITY_ORDER: tuple[Severity, ...] = ("error", "warning", "note")
CONFIDENCE_ORDER: tuple[Confidence, ...] = ("high", "medium", "low")


class Location(Struct, frozen=True, order=True):
    """A range of source text. Lines and columns start at 1; `end_column` is one past the end.

    `path` is relative to the root, with forward slashes. It is empty when there is no source to point at.
    """

    path: str
    line: int = 1
    column: int = 1
    end_line: int = 1
    end_column: int = 1

    def contains(self, other: "Location") -> bool:
        starts_within = (self.line, self.column) <= (other.line, other.column)
        ends_within = (other.end_line, other.end_column) <= (self.end_line, self.end_column)
        return self.path == other.path and starts_within and ends_within


class Related(Struct, frozen=True):
    """One link in a chain of evidence. Without columns it stands for whole lines."""

    path: str
    line: int
    end_line: int
    message: str
    column: int | None = None
    end_column: int | None = None
    # Set on a further place of the same fault, which is no link of the chain.
    fingerprint: str | None = None

    @classmethod
    def at(cls, location: Location, message: str) -> "Related":
        return cls(location.path, location.line, location.end_line, message, location.column, location.end_column)


class Evidence(Struct, frozen=True, omit_defaults=True):
    """Something that a run observed, or the reason that it could not."""

    text: str
    rank: int | None = None
    device: int | None = None
    bytes: int | None = None
    bytes_per_step: int | None = None


class Edit(Struct, frozen=True, order=True):
    """Replaces a range of a file with `text`, whose line ends are newlines. An empty range inserts."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    text: str


class Patch(Struct, frozen=True):
    """The edits that fix one finding, all or none. A safe one changes nothing but the fault."""

    title: str
    safe: bool
    edits: tuple[Edit, ...]


class CellLine(Struct, frozen=True):
    """A line of a notebook as its reader counts: the cell among all cells, and the line in it, both from 1."""

    number: int
    line: int

    def __str__(self) -> str:
        return f"cell {self.number}, line {self.line}"


class Finding(Struct, kw_only=True):
    rule: str
    severity: Severity
    confidence: Confidence
    message: str
    fingerprint: str = ""
    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    # In execution order. The link at the finding's own location labels that line.
    related: list[Related] = []
    origin: Literal["scan", "run"] = "scan"
    verdict: Verdict | None = None
    evidence: list[Evidence] = []
    # The named job whose run gave the verdict.
    job: str | None = None
    cost: str = ""
    fix: str = ""
    # Flags and versions that the finding depends on, each a clause: "when `--resume` is given".
    conditions: list[str] = []
    # The container, variable or model at fault: `Model.losses`, `total`.
    subject: str | None = None
    # Other lines at which a run may see this fault: where the kept tensor is made, later uses of the device.
    witnesses: list[Location] = []
    # Set when the right edit is certain.
    patch: Patch | None = None
    # In a notebook, where `line` counts the lines of the `.ipynb` file.
    cell: CellLine | None = None
    # What the severity and the confidence were made from. A rule that states those itself has no harm.
    harm: Harm | None = None
    doubts: list[Doubt] = []
    # The place to change, where one change there mends faults at several others.
    cause: Location | None = None
    # The numbers that a run's verdict is judged against.
    figures: dict[str, int] = {}

    @property
    def location(self) -> Location:
        return Location(self.path, self.line, self.column, self.end_line, self.end_column)

    @property
    def fault(self) -> tuple[object, ...]:
        """The same in every job and every pass that finds it."""
        return self.rule, self.path, self.line, self.subject

    @property
    def chain(self) -> list[Related]:
        return [link for link in self.related if not link.fingerprint]

    @property
    def repeats(self) -> list[Related]:
        """Its further places."""
        return [link for link in self.related if link.fingerprint]

    def covers(self, path: str, line: int) -> bool:
        """Whether a line that a run reports is this finding's own or one of its witnesses."""
        return any(at.path == path and at.line <= line <= at.end_line for at in (self.location, *self.witnesses))
