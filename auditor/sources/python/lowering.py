"""The bytes of a Python file in, our own representation out. The parser can crash, so only a worker runs this."""

from importlib.util import decode_source

import libcst as cst

from auditor.sources.files.reading import Unreadable
from auditor.sources.python import ir
from auditor.sources.python.spans import MAX_DEPTH, Spans, TooDeepError
from auditor.sources.python.statements import Statements
from auditor.sources.python.suppressions import find_suppressions

_MAX_MESSAGE_LENGTH = 160


def lower(data: bytes) -> ir.Module | Unreadable:
    source = _decode(data)
    if isinstance(source, Unreadable):
        return source
    try:
        tree = cst.parse_module(source)
        spans = Spans(tree, source)
    except cst.ParserSyntaxError as error:
        return Unreadable(
            f"syntax error at line {error.raw_line}, column {error.raw_column + 1}: {_brief(error.message)}"
        )
    except (cst.CSTValidationError, SyntaxError) as error:
        return Unreadable(f"syntax error: {_brief(str(error))}")
    except TooDeepError:
        return Unreadable(f"nested too deeply: more than {MAX_DEPTH:,} levels")
    return ir.Module(Statements(spans).block(tree.body), find_suppressions(spans))


def _decode(data: bytes) -> str | Unreadable:
    """The text as Python reads it, with every line ending in a newline."""
    if b"\0" in data:
        return Unreadable("contains NUL bytes, so it is binary or UTF-16 and not Python source")
    try:
        source = decode_source(data)
        source.encode()  # some codecs produce lone surrogates
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        return Unreadable(f"cannot be decoded: line {line} is not valid {error.encoding}")
    except (SyntaxError, LookupError, UnicodeError) as error:
        return Unreadable(f"cannot be decoded: {_brief(str(error))}")
    return source if source.endswith("\n") else source + "\n"


def _brief(message: str) -> str:
    message = message.partition("\n")[0].removeprefix("parser error: ").removeprefix("tokenizer error: ")
    message = message.partition(" at byte range ")[0]
    return message if len(message) <= _MAX_MESSAGE_LENGTH else message[:_MAX_MESSAGE_LENGTH] + "..."
