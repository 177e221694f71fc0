"""Who wrote the file that a load reads."""

import re
from itertools import islice, product

from auditor.analysis.domain.values import External, Text, Unknown, Value, options, string_of
from auditor.analysis.queries.device.saved_states import SavedState, saved_states
from auditor.analysis.timeline.events.device import CheckpointLoaded
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location

MOST_SPELLINGS = 16
_TAKES_A_STATE = r"(?!.*\bcpu\b).*\bstate_dict\("


def own_writers(timeline: Timeline, load: CheckpointLoaded, restored: set[Value]) -> list[SavedState]:
    """The job's saves to a file of that very name. Failing those, the ones that write what is read from it."""
    saves, names = list(saved_states(timeline)), fixed_names(load.path)
    named = [one for one in saves if one.save.path == load.path or names & file_names(one.save.path)]
    if named or is_from_pretrained(load):
        return named
    return [one for one in saves if _may_have_written(one, load, restored)]


def is_from_pretrained(load: CheckpointLoaded) -> bool:
    """It serves the project's stand-in for that method of Transformers."""
    return any(call.name.rpartition(".")[2] == "from_pretrained" for call in load.context.enclosing("call"))


def writer_in_another_job(load: CheckpointLoaded) -> Location | None:
    """No job is interpreted for another's sake, so this is a search of the project's text."""
    names, keys = fixed_names(load.path), _keys_read(load)
    spellings = "|".join(r"\S*".join(map(re.escape, name.split("*"))) for name in sorted(names))
    if names and not load.search_project(rf"(?s)\A(?=.*?({spellings}))(?=.*?\btorch\.save\().*?\.state_dict\(\)"):
        return None
    if keys:
        any_key = "|".join(sorted(keys))
        return load.search_project(rf"""["']({any_key})["'](:|\] *=){_TAKES_A_STATE}""")
    return load.search_project(r"\btorch\.save\(\s*(?!.*\bcpu\b)[\w.]+\.state_dict\(")


def file_names(path: Value) -> set[str]:
    """Without the folder, and with `*` for what is not known."""
    return {re.sub(r"\*+", "*", spelling.rpartition("/")[2]) for spelling in _spellings(path)}


def fixed_names(path: Value) -> set[str]:
    """Those of which more than the extension is known."""
    return {name for name in file_names(path) if re.search(r"[a-zA-Z]", name.partition(".")[0])}


def _spellings(path: Value) -> list[str]:
    found: list[str] = []
    for _, option in options(path):
        if isinstance(option, Text):
            found += map("".join, islice(product(*map(_spellings, option.parts)), MOST_SPELLINGS))
        elif isinstance(option, External) and option.name.rpartition(".")[2].isupper():
            found.append(option.name.rpartition(".")[2])  # a library's constant is one fixed name
        else:
            found.append(string_of(option) or "*")
    return found


def _may_have_written(saved: SavedState, load: CheckpointLoaded, restored: set[Value]) -> bool:
    """Published checkpoints have a `model` or a `state_dict` too, so one key in common says little."""
    read = _keys_read(load)
    shared = read & saved.keys
    if len(shared) >= max(2, len(read) / 2):
        return True
    # An author who spells out the name of their own file does so where it is saved, too.
    names_of = fixed_names if fixed_names(load.path) else file_names
    # With no key to go by, the file that an option names by default must fit too.
    names = names_of(load.path) if read else _default_names(load.path) or names_of(load.path)
    may_be_its_path = any(_may_be_equal(*pair) for pair in product(names, names_of(saved.save.path)))
    return may_be_its_path and bool(restored & saved.owners) and bool(shared or not read)


def _default_names(path: Value) -> set[str]:
    inputs = (one.input for _, one in options(path) if isinstance(one, Unknown) and one.input)
    return {name for given in inputs if given.default for name in fixed_names(given.default) if "." in name}


def _may_be_equal(one: str, other: str) -> bool:
    if "*" not in one + other:
        return one == other
    starts = sorted((name.partition("*")[0] for name in (one, other)), key=len)
    ends = sorted((name.rpartition("*")[2] for name in (one, other)), key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def _keys_read(load: CheckpointLoaded) -> set[str]:
    members = load.result.slots.values if isinstance(load.result, Unknown) else ()
    return {key for key in members if isinstance(key, str) and key.isidentifier() and not hasattr(dict, key)}
