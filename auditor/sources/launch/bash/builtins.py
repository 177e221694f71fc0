"""The commands that change a shell, print something that scripts capture, or test a value."""

import posixpath
import re

from auditor.sources.launch.bash import arithmetic
from auditor.sources.launch.bash.state import LONGEST_ARRAY, Shell
from auditor.sources.launch.bash.text import START, Text, joined, made_up
from auditor.sources.launch.words import UNKNOWN

_COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}
_LONGEST_TEST = 100


def change(shell: Shell, name: str, words: list[Text], given: Text | None) -> bool:
    """Carries out a command that only changes the shell, if it is one. `given` is its input."""
    operands = [word for word in words if not word.chars.startswith("-")]
    if name in ("cd", "pushd"):
        shell.folders_left += (shell.folder,) if name == "pushd" else ()
        target = operands[0].chars if operands else UNKNOWN
        shell.folder = UNKNOWN + target[1:] if target.startswith(("~", UNKNOWN)) else shell.resolve(target)
    elif name == "popd" and shell.folders_left:
        shell.folder, shell.folders_left = shell.folders_left[-1], shell.folders_left[:-1]
    elif name == "shift" and shell.arguments is not None:
        shell.arguments = shell.arguments[int(words[0].chars[:6]) if words and words[0].chars.isdecimal() else 1 :]
    elif name == "set" and words and words[0].chars == "--":
        shell.arguments = words[1:] if len(words) <= LONGEST_ARRAY else None
    elif name in ("read", "mapfile", "readarray"):
        reads_all = given is not None and len(words) > 2 and (words[-3].chars[-1:], words[-2].chars) == ("d", "")
        for word in operands:
            shell.variables[word.chars] = [given if given and reads_all else word.rewritten(UNKNOWN)]
    elif name in ("exit", "return"):
        shell.ended = name
    else:
        return False
    return True


def output(shell: Shell, name: str, words: list[Text], given: Text | None, root: str) -> Text | None:
    """What a command prints, if that is known."""
    operands = [word for word in words if not word.chars.startswith("-")]
    last = operands[-1] if operands else Text()
    match name:
        case "echo":
            return joined(words[1:] if words and words[0].chars in ("-e", "-n") else words, " ")
        case "pwd":
            return made_up(shell.folder)
        case "cat" if not words:
            return given
        case "dirname" if last.chars.endswith((START, "..")):
            return last + made_up("/..")
        case "dirname" if last.known or "/" in last.chars:
            return last[: last.chars.rindex("/")] if "/" in last.chars else last.rewritten(".")
        case "basename" if len(operands) == 1 and last.known and not last.chars.endswith(START):
            return last[last.chars.rfind("/") + 1 :]
        case "realpath" | "readlink" if last:
            path = shell.resolve(last.chars)
            return last.rewritten(posixpath.normpath(path) if path.startswith("/") else path)
        case "which" if last:
            return last
        case "git" if [word.chars for word in words[-2:]] == ["rev-parse", "--show-toplevel"]:
            return made_up(root)
    return None


def test(words: list[str]) -> bool | None:
    """The result of `[ ... ]`, if it is known."""
    if len(words) > _LONGEST_TEST:
        return None
    for signs, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        if index := next((index for index, word in enumerate(words) if word in signs), 0):
            results = {test(words[:index]), test(words[index + 1 :])}
            return decisive if decisive in results else None if None in results else not decisive
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case ["!", *rest]:
            return None if (result := test(rest)) is None else not result
        case ["-z" | "-n" as sign, word]:
            return bool(word) == (sign == "-n")
        case [left, "=" | "==" | "!=" as sign, right] if not re.search(r"[*?\[]", right):
            return (left == right) == (sign != "!=")
        case [left, sign, right] if sign in _COMPARISONS:
            number = arithmetic.evaluate(f"{left} {_COMPARISONS[sign]} {right}", lambda _: UNKNOWN)
            return None if number is None else bool(number)
    return None
