"""Puts the ranks of a hang into words."""

from collections.abc import Iterator
from itertools import pairwise

from auditor.rule import CallSite, Collective, Evidence, Hang, RankState, Related

from .._wording import numbered, place_of


def evidence_of(hang: Hang) -> list[Evidence]:
    return [Evidence(f"Rank {each.rank} {doing(each, hang, with_places=True)}.", rank=each.rank) for each in hang.ranks]


def called(call: Collective, hang: Hang) -> str:
    """`barrier`, with whatever tells it from the other ranks' calls."""
    text = f"`{call.name}`"
    others = [state.call for state in hang.ranks if state.call]
    alike = [other for other in others if other.operation == call.operation]
    if call.bytes is not None and any(other.bytes != call.bytes for other in alike):
        text += f" of {call.bytes:,} bytes"
    if call.peer is not None and (call.point_to_point or any(other.peer != call.peer for other in alike)):
        text += f" {'from' if call.operation in ('recv', 'broadcast', 'scatter') else 'to'} rank {call.peer}"
    groups = {other.group for other in others if other.operation != "new_group"}
    if not call.point_to_point and len(groups) > 1:
        text += f" on process group {call.group} ({numbered('rank', call.members)})"
    return text


def hidden_in(call: Collective, *, with_place: bool = False) -> str:
    """The clause that names the library call behind which the collective runs."""
    library = call.site.library
    if library is None:
        return " during backward" if call.in_backward else ""
    text = f" inside `{library.function}`" + (f" ({place_of(library)})" if with_place else "")
    return text + (", during backward" if call.in_backward and "backward" not in library.function else "")


def doing(state: RankState, hang: Hang, *, with_places: bool) -> str:
    """What a rank does, as a predicate. Without places it labels the rank's line."""
    at = _at(state.site) if with_places else ""
    if state.call is None:
        return {
            "exited": f"has exited{at}",
            "destroyed": f"has destroyed its process group{at}",
            "finished": f"has finished its steps{at} without that call",
        }.get(state.state, f"is still running{at}")
    call = state.call
    text = called(call, hang) + hidden_in(call, with_place=with_places)
    if state.state != "waiting":
        text = f"calls {text}{at}, and goes on"
    elif state.site and state.site.stack and state.site.stack != call.site.stack:
        text = f"waits{at}, after calling {text}{_at(call.site)}"
    else:
        text = f"waits{at} in {text}"
    return text + (f", while handling {call.handling}" if call.handling else "")


def chain_of(hang: Hang) -> Iterator[Related]:
    stack = hang.call.site.stack
    for caller, callee in pairwise(stack):
        step = f"imports {callee.path}" if callee.function == "<module>" else f"reaches `{callee.function}`"
        yield Related(caller.path, caller.line, caller.line, step)
    labels: dict[tuple[str, int], dict[str, list[int]]] = {(last.path, last.line): {} for last in stack[-1:]}
    for state in hang.ranks:
        for frame in state.site.stack[-1:] if state.site else ():
            by_text = labels.setdefault((frame.path, frame.line), {})
            by_text.setdefault(doing(state, hang, with_places=False), []).append(state.rank)
    for (path, line), by_text in labels.items():
        clauses = [f"{_subject(ranks)} {text}" for text, ranks in by_text.items()]
        label = "; ".join(clauses) or f"{_subject(hang.callers)} calls {called(hang.call, hang)}"
        yield Related(path, line, line, label)


def _subject(ranks: list[int] | tuple[int, ...]) -> str:
    return ("each of " if len(ranks) > 1 else "") + numbered("rank", ranks)


def _at(site: CallSite | None) -> str:
    return f" at {place_of(site.stack[-1])}" if site and site.stack else ""
