"""Puts the events behind a finding in order, with the imports and calls that lead to them."""

from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

from auditor.analysis.timeline.events.base import Context, Event
from auditor.model.finding import Location, Related
from auditor.sources.python import ir

# Of a longer call chain, the first link and the last ones are shown.
MOST_CALLS_SHOWN = 4


class Link(NamedTuple):
    """One event in a chain of evidence. A `traced` link brings the imports and calls that lead to it."""

    event: Event
    message: str
    at: Location | None = None
    traced: bool = False
    # It stands for something that happened before all else in the chain.
    first: bool = False


def in_order(links: Iterable[Link]) -> list[Related]:
    timed: list[tuple[float, Related]] = []
    for link in links:
        timed += _way_to(link.event) if link.traced else []
        order = -1 if link.first else link.event.moment.order
        timed.append((order, Related.at(link.at or link.event.at, link.message)))
    return [related for _, related in sorted(timed, key=itemgetter(0))]


def _way_to(event: Event) -> list[tuple[float, Related]]:
    links: dict[Location, tuple[float, Related]] = {}
    for context in reversed(list(event.context.outwards())):
        # A function that no job calls is entered from its own definition.
        if isinstance(context.site.node, ir.FunctionDef | ir.ClassDef | ir.Opaque) or context.name == "main":
            continue
        if message := _describe(context):
            at = context.site.location
            links.setdefault(at, (context.order - 0.5, Related.at(at, message)))
    links.pop(event.at, None)
    way = list(links.values())
    return way if len(way) <= MOST_CALLS_SHOWN else [way[0], *way[1 - MOST_CALLS_SHOWN :]]


def _describe(context: Context) -> str:
    return {
        "import": f"`{context.name}` is imported here",
        "call": f"`{context.name}` is called from here",
        "guess": context.name and f"the project has one method named `{context.name}`, which this is taken to be",
        "thread": "a new thread starts here, with GPU 0 as its current device",
    }.get(context.kind, "")
