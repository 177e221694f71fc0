"""What an input comes to under one launch command."""

import re

from auditor.analysis.domain.values import Const, Container, Input, Unknown, Value, options
from auditor.model.launch import Argument, Launch
from auditor.sources.launch.launchers import exports
from auditor.sources.launch.slurm import slurm_variable
from auditor.sources.launch.words import UNKNOWN

_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.A)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class TestedInputs:
    """The inputs that a job has made a test of."""

    def __init__(self) -> None:
        self.values: dict[Unknown, None] = {}


def value_in(value: Value, launch: Launch | None) -> Value | None:
    """What the command passes for it, else its default, or None if that cannot be known.

    A constant's `at` is where it is written. Without a launch, every input has its default.
    """
    candidates = [option for _, option in options(value)]
    if any(isinstance(option, Unknown) and option.input and option.input.under for option in candidates):
        # What the config's other options make of that input, which knows by itself what the command makes of it.
        candidates = [option for option in candidates if not _is_another_setting(option)]
    found = {_one_value(option, launch) for option in candidates}
    return found.pop() if len(found) == 1 else None


def _is_another_setting(value: Value) -> bool:
    at = value.at if isinstance(value, Const) else value.made_at if isinstance(value, Container) else None
    return at is not None and not at.path.endswith((".py", ".ipynb"))


def may_hide_flags(launch: Launch) -> bool:
    """Whether a variable of unknown content stands where a flag could."""
    words = [word.text for word in launch.arguments]
    return any(
        word.lstrip("-").startswith(UNKNOWN) and (word[0] == "-" or not before.startswith("-") or "=" in before)
        for before, word in zip(("", *words), words, strict=False)
    )


def _one_value(value: Value, launch: Launch | None) -> Value | None:
    if not isinstance(value, Unknown):
        return value
    given = value.input
    if given is None:
        return None
    if given.under:
        return given.under(launch)
    if launch and given.label.startswith("$"):
        name = given.label[1:]
        if exported := launch.variable(name) or slurm_variable(name, launch.batch, launch.starter):
            return None if UNKNOWN in exported.text else Const(exported.text, exported.location)
        if exports(launch, name):
            return None
    elif launch and (value.name or given.label.startswith("-")):
        # The last of a repeated flag counts.
        for index in reversed(range(len(launch.arguments))):
            if _names(launch.arguments[index], given):
                return _passed(given, launch.arguments[index:])
        if may_hide_flags(launch):
            return None
    return value_in(given.default, launch) if given.default else None


def _names(word: Argument, given: Input) -> bool:
    flag = word.text.partition("=")[0]
    if not flag.startswith("-"):
        return False
    return _name(flag) == _name(given.label) or (_is_switch(given) and _name(flag) == f"no_{_name(given.label)}")


def _passed(given: Input, words: tuple[Argument, ...]) -> Const | None:
    flag, equals, text = words[0].text.partition("=")
    if _name(flag) != _name(given.label):
        return Const(False, words[0].location)
    values = []
    for word in () if equals else words[1:]:
        if word.text.startswith("-") and not _NUMBER.fullmatch(word.text):
            break
        values.append(word)
    if not equals and not values:
        return Const(True, words[0].location)
    text, at = (text, words[0].location) if equals else (values[0].text, values[0].location)
    if UNKNOWN in text or (len(values) > 1 and all(_NUMBER.fullmatch(word.text) for word in values)):
        return None
    if _is_switch(given):
        # Any other word after a switch is a positional argument.
        return Const(_TRUTH.get(text.lower(), True), at if text.lower() in _TRUTH else words[0].location)
    is_text = isinstance(given.default, Const) and isinstance(given.default.value, str)
    if is_text or len(text) > 30 or not _NUMBER.fullmatch(text):
        return Const(text if is_text else {"True": True, "False": False, "None": None}.get(text, text), at)
    return Const(int(text) if text.lstrip("-").isdecimal() else float(text), at)


def _is_switch(given: Input) -> bool:
    return isinstance(given.default, Const) and isinstance(given.default.value, bool)


def _name(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
