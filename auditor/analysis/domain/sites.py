"""A place in the project's code."""

from __future__ import annotations

from typing import NamedTuple

from auditor.model.finding import Location
from auditor.sources.python import ir


class Site(NamedTuple):
    """The project's own expression or statement that is being run, even while a framework's stub does the work."""

    path: str
    node: ir.Node

    @classmethod
    def at(cls, place: Location) -> Site:
        """For a place that has no node: a command, a config, or a call that is known only by where it was."""
        return cls(place.path, ir.Opaque((place.line, place.column, place.end_line, place.end_column)))

    @property
    def location(self) -> Location:
        return Location(self.path, *self.node.span)

    def argument(self, keyword: str) -> Location | None:
        if isinstance(self.node, ir.Call):
            for argument in self.node.arguments:
                if argument.keyword == keyword:
                    return Location(self.path, *argument.span)
        return None
