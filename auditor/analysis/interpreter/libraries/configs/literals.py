"""Dict literals that are configs by their looks, whoever reads them in the end."""

import re
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from auditor.analysis.domain.settings import Setting, Settings
from auditor.analysis.domain.values import Container
from auditor.analysis.interpreter.libraries.configs.places import index_of
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, KeyRepeated
from auditor.frameworks.config_keys import DEEPSPEED_KEYS, DEEPSPEED_MARKS
from auditor.frameworks.conventions import TRAINING_WORDS
from auditor.model.finding import Location

_TRAINING_KEY = re.compile(rf"(^|_)({'|'.join(TRAINING_WORDS)})$")
_DEEPSPEED_KEYS = frozenset().union(*DEEPSPEED_KEYS.values()) - {"type", "params", "device", "project", "group"}


class _Noted(Struct):
    places: set[Location] = set()


def note(m: Machine, made: Container) -> None:
    names = {key for key in made.entries.values if isinstance(key, str)}
    is_a_config = not names.isdisjoint(_DEEPSPEED_KEYS) or any(map(_TRAINING_KEY.search, names))
    noted = m.state(_Noted).places
    if not is_a_config or made.made_at is None or made.made_at in noted:
        return
    noted.add(made.made_at)
    _note_repeats(m, sorted(names), made.made_at)
    if is_deepspeeds(names):
        settings = Reader(m, None).from_dict(made)
        settings.open, settings.rewritten = {(), *settings.entries}, frozenset(index_of(m).rewritten)
        # A job's values are judged when it hands them over. In a library they are judged as they are written.
        for each in () if m.library else settings.entries.values():
            each[:] = [replace(one, sure=False) for one in each]
        m.emit(DeepSpeedConfigured(m.now(), "unknown", settings, Settings(settings.at)))


def is_deepspeeds(names: set[str]) -> bool:
    """A project's own options may borrow some of the names, and a table of values may list them without blocks."""
    is_flat = "zero_optimization" not in names and not names.isdisjoint(DEEPSPEED_KEYS[("zero_optimization",)])
    return not is_flat and not names.isdisjoint(DEEPSPEED_MARKS) and 2 * len(names & DEEPSPEED_KEYS[()]) >= len(names)


def _note_repeats(m: Machine, names: list[str], made_at: Location) -> None:
    mentions = index_of(m).mentions
    for name in names:
        here = sorted((one for one in mentions.get(name, ()) if one.owner == made_at), key=lambda one: one.key_at)
        written = [Setting((name,), one.literal, one.at) for one in here]
        for first, second in pairwise(written):
            m.emit(KeyRepeated(m.now(), first, second))
