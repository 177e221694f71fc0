"""The JSON document."""

import msgspec

from auditor.model.audit import Audit

Object = dict[str, object]


def render(audit: Audit) -> str:
    return encode(audit)


def encode(value: object) -> str:
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:
        data = msgspec.json.encode(_encodable(msgspec.to_builtins(value)))
    return msgspec.json.format(data, indent=2).decode() + "\n"


def _encodable(value: object) -> object:
    """A file name that is not UTF-8 holds lone surrogates, which JSON readers reject."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value
