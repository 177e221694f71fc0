"""What the job gets for a missing checkpoint.

It lists no keys, so that code which renames or filters them has nothing to trip over. It answers when asked for one.
"""

from __future__ import annotations

import linecache
import random
import re
import sys
from collections.abc import Iterator
from typing import Any

from .._missing import JOB, words_of
from .._needs import callers
from .._values import made_up, unsharded

# Each is matched against a key's words.
_PART = re.compile(
    r"\b(model|module|net|network|weights|params|ema|dict|states?|opt|optim|optimizer|schedulers?|scaler)$"
)
_COUNTER = re.compile(r"\b(epochs?|steps?|it|iters?|iterations?|updates|seen|best|loss|acc\d*|score)\b")
_GENERATOR = re.compile(r"\b(rng|random state)\b")
_FIRST_KEY = re.compile(r"\bnext\(iter\(|\blist\([\w.]+(\(\))?\)\[-?\d\]")
_ABSENT = object()


class Checkpoint(dict[Any, Any]):
    # The step in which one was last made or listed, if no model has loaded one since.
    awaited_in: int | None = None

    def __init__(self, map_location: Any = None, *, is_part: bool = False) -> None:
        self.device = map_location if isinstance(map_location, (str, int, sys.modules["torch"].device)) else "cpu"
        self.removed: set[Any] = set()
        self._is_part = is_part
        self._answers: dict[Any, Any] = {}
        Checkpoint.awaited_in = JOB.probe.step

    def __missing__(self, key: Any) -> Any:
        if (weight := weight_named(key)) is not None:
            is_kept = not weight.is_meta and not is_learned(key, weight)
            return weight.to(self.device, copy=True) if is_kept else made_up(key, unsharded(weight), self.device)
        if key not in self._answers:
            self._answers[key] = self._answer(words_of(str(key)))
        return self._answers[key]

    def _answer(self, words: str) -> Any:
        if _GENERATOR.search(words):
            return _generator_state(words)
        if words.endswith("version"):
            return "2.0.0"
        is_counter = _COUNTER.search(words) and not _PART.search(words)
        return 0 if is_counter else Checkpoint(self.device, is_part=True)

    def __contains__(self, key: object) -> bool:
        if super().__contains__(key) or key in self.removed:
            return super().__contains__(key)
        words = words_of(str(key))
        is_usual = not self._is_part and "." not in str(key) and (_PART.search(words) or _COUNTER.search(words))
        return bool(is_usual) or weight_named(key) is not None

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: Any, default: Any = _ABSENT) -> Any:
        value = self[key] if default is _ABSENT else self.get(key, default)
        del self[key]
        return value

    def __delitem__(self, key: Any) -> None:
        super().pop(key, None)
        self.removed.add(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._listed())

    def keys(self) -> Any:
        return self._listed().keys()

    def values(self) -> Any:
        return self._listed().values()

    def items(self) -> Any:
        return self._listed().items()

    def _listed(self) -> dict[Any, Any]:
        """What the job has put in. A line that looks at the first key, usually for a prefix, needs one."""
        Checkpoint.awaited_in, asker = JOB.probe.step, callers()[0]
        if not len(self) and _FIRST_KEY.search(linecache.getline(asker.f_code.co_filename, asker.f_lineno)):
            return {"weight": sys.modules["torch"].zeros(1)}
        return dict(super().items())

    def __bool__(self) -> bool:
        return True

    def copy(self, *args: Any, **kwargs: Any) -> Checkpoint:
        return self

    # The last three are for a checkpoint that holds a whole module.
    __copy__ = __deepcopy__ = state_dict = float = cpu = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(super().items()),)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A checkpoint that `--stand-ins` made up has no `{name}`. It can only be loaded into a model, and cannot "
            "stand in for a pickled object or for data. This job needs the real file."
        )


def weight_named(key: object) -> Any:
    """A parameter or buffer of the newest model that has one of this name, give or take a wrapper's prefix."""
    if not isinstance(key, str):
        return None
    for model in reversed(JOB.probe.models.roots()):
        for name, tensor in (*model.named_parameters(remove_duplicate=False), *model.named_buffers()):
            if f".{name}".endswith(f".{key}") or ("." in name and key.endswith(f".{name}")):
                return tensor
    return None


def is_learned(name: str, tensor: Any) -> bool:
    """Buffers such as masks and noise schedules keep what the constructor computed, and so do quantised weights."""
    is_parameter = isinstance(tensor, sys.modules["torch"].nn.Parameter) and tensor.is_floating_point()
    return is_parameter or name.endswith(("running_mean", "running_var", "num_batches_tracked"))


def _generator_state(words: str) -> Any:
    torch = sys.modules["torch"]
    if re.search(r"\b(numpy|np)\b", words):
        return sys.modules["numpy"].random.get_state()
    if re.search(r"\b(python|py)\b|^random state", words):
        return random.getstate()
    if re.search(r"\b(cuda|gpu)\b", words):
        return torch.cuda.get_rng_state_all() if "all" in words else torch.cuda.get_rng_state()
    return Checkpoint(is_part=True) if words.endswith("states") else torch.get_rng_state()
