"""Reads what the simulation reported of its own limits."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from auditor.dryrun.journals import Journal


@dataclass(frozen=True)
class Refusal:
    call: str
    why: str
    # The project's innermost line.
    at: str | None

    @property
    def sentence(self) -> str:
        return f"`{self.call}`{f' at {self.at}' if self.at else ''} cannot be simulated: {self.why}"


@dataclass
class Troubles:
    refusals: list[Refusal] = field(default_factory=list)
    # The surfaces that could not be set up, each with its error.
    broken: list[str] = field(default_factory=list)
    # The messages of uncaught errors that the simulation's own code raised without meaning to.
    faults: list[str] = field(default_factory=list)
    # The packages of native CUDA code that the job tried to import, and that are not installed.
    absent: list[str] = field(default_factory=list)


def troubles_in(journals: Iterable[Journal]) -> Troubles:
    troubles = Troubles()
    for record in (record for journal in journals for record in journal.gpu_records):
        match record["kind"]:
            case "cuda-refused":
                lines = [f"{frame['path']}:{frame['line']}" for frame in record["stack"] if frame["user"]]
                troubles.refusals.append(Refusal(record["call"], record["why"], lines[-1] if lines else None))
            case "cuda-broken":
                troubles.broken.append(f"`{record['surface']}` raised {record['error']}")
            case "cuda-absent":
                troubles.absent.append(record["package"])
            case "cuda-fault":
                troubles.faults.append(record["message"])
    return troubles
