"""Whether code runs under a lock or a `main_process_first`, or in a `try` that absorbs a race."""

from functools import cache

from msgspec import Struct

from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.surroundings import statements_around, statements_on_the_way
from auditor.frameworks import writers as table
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_RACE_ERRORS = ("FileExistsError", "FileNotFoundError")


class _Locks(Struct):
    # The nodes that made or took one, by themselves or through the project's own functions.
    nodes: set[int] = set()
    is_any_kept: bool = False


def note_call(m: Machine, name: str) -> None:
    if _is_for_taking_turns(name):
        locks = m.state(_Locks)
        locks.nodes.update(id(site.node) for site in (m.site, *(call.site for call in m.context.enclosing("call"))))
        locks.is_any_kept |= name.endswith("Lock")


@cache
def _is_for_taking_turns(name: str) -> bool:
    return bool(table.TAKES_TURNS.fullmatch(name))


def is_in_force(m: Machine, *, forgives_errors: bool) -> bool:
    if forgives_errors and _absorbs_errors(m):
        return True
    locks = m.state(_Locks)
    blocks = (block for block in statements_on_the_way(m) if isinstance(block, ir.With)) if locks.nodes else ()
    return any(
        not locks.nodes.isdisjoint((id(block), id(block.manager)))
        or (locks.is_any_kept and not isinstance(block.manager, ir.Call))
        for block in blocks
    )


def _absorbs_errors(m: Machine) -> bool:
    if any(isinstance(block, ir.Try) and block.handlers for block in statements_around(m, m.site)):
        return True
    handlers = (each for block in statements_on_the_way(m) if isinstance(block, ir.Try) for each in block.handlers)
    return any(last_name(part) in _RACE_ERRORS for part in walk(each.exception for each in handlers))
