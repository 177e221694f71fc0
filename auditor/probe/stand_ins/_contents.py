"""Tells what a missing folder would hold, from its name and from the code that lists it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ..tracing.frames import locals_of
from ..tracing.syntax import called_name, called_names, nodes_in, parse, scope_of
from ._makers import maker_for
from ._missing import shown, words_of

_DATA = re.compile(r"data\w*|train(ing)?|val|valid(ation)?|test|im(age|g)\w*|corpus|shards?|audio|wavs?|readers?")
_NO_DATA = re.compile(
    r"out(puts?)?|results?|logs?|runs?|checkpoints?|ckpts?|cached?|saved?|wandb|exp(eriment)?s?|snapshots?|models?"
    r"|weights|pretrained|resume|configs?"
)
_ENDING = re.compile(r"[*/]*\.?(\w+)")
_READERS = {
    ".jpg": re.compile(r"Image\.open|imread|read_image|decode_image|pil_loader|default_loader|is_image|(?i:img_ext)"),
    ".wav": re.compile(r"torchaudio\.load|librosa\.load|sf\.read|soundfile\.read|wavfile\.read|wave\.open"),
    ".npy": re.compile(r"(np|numpy)\.load\("),
}
_LISTERS = {"listdir", "scandir", "iterdir", "glob", "rglob"}


def is_for_data(text: str) -> bool | None:
    """By the last word that says anything: `outputs/data` is, and `data/cache` is not."""
    for word in reversed(words_of(text).split()):
        if (is_data := _DATA.fullmatch(word)) or _NO_DATA.fullmatch(word):
            return bool(is_data)
    return None


def holds_data(folder: str, frame: FrameType) -> bool | None:
    """By its path, else by the line that names it, else by that line's function and file."""
    import linecache

    code = frame.f_code
    line = linecache.getline(code.co_filename, frame.f_lineno)
    texts = (shown(folder), line, f"{code.co_filename.rpartition('/')[2]} {code.co_name}")
    return next((answer for answer in map(is_for_data, texts) if answer is not None), None)


def ending_wanted(frames: list[FrameType]) -> str | None:
    """The frames are those of the code that lists the folder, innermost first."""
    import linecache

    # `DatasetFolder` is told its endings.
    stated = [locals_of(frame).get("extensions") for frame in frames if "extensions" in frame.f_code.co_varnames]
    told = [ending for each in stated if isinstance(each, (tuple, list)) for ending in each]
    if ending := _first_ending([*stated, *told, *_strings_in(scope_of(frames[0]))]):
        return ending
    for file in dict.fromkeys(frame.f_code.co_filename for frame in frames[:2]):
        source = "".join(linecache.getlines(file))
        for ending, reader in _READERS.items():
            if reader.search(source):
                others = [each for each in _strings_in(parse(file)) if each.lower() in (".jpg", ".png", ".jpeg")]
                return others[0] if ending == ".jpg" and others else ending
    # Code that only counts the classes does not say what is in them.
    return ".jpg" if "torchvision" in sys.modules and wants_classes(frames[0]) else None


def wants_classes(frame: FrameType) -> bool:
    """Whether the code goes on to look for folders in the one that it lists."""
    scope, line = scope_of(frame), frame.f_lineno
    loops = [loop for loop in nodes_in(scope, "For") if loop.lineno >= line]
    inner = {name for loop in loops for name in called_names(loop, after=loop.lineno)}
    asked = {called_name(call) for call in nodes_in(scope, "Call") if call.lineno >= line}
    return bool(inner & _LISTERS or asked & {"isdir", "is_dir"})


def _strings_in(node: Any) -> list[str]:
    return [each.value for each in nodes_in(node, "Constant") if isinstance(each.value, str)]


def _first_ending(texts: Iterable[object]) -> str | None:
    for text in texts:
        match = _ENDING.fullmatch(text) if isinstance(text, str) else None
        if match and (maker := maker_for(f".{match[1]}")) and maker.kind == "data":
            return f".{match[1]}"
    return None
