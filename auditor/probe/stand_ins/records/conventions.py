"""What the field's usual names and calls say about a value."""

from __future__ import annotations

import re

from .._missing import words_of
from .shapes import Shape

TOKEN_COLUMNS = ("input_ids", "attention_mask", "token_type_ids", "special_tokens_mask")

# The first that fits the end of a name counts.
_KIND_BY_NAME = {
    "mask": "attention mask|loss mask|completion mask",
    "tokens": "input ids|token ids|decoder ids",
    "words": "tokens|words",
    "tags": "(ner|pos|chunk) tags",
    "chat": "messages|conversations?|dialog|chat|turns",
    "role": "role|from|speaker",
    "bytes": "bytes",
    "image": "images?|imgs?|jpe?g|png|photo|pixel values",
    "audio path": "(audio|wav|speech)( ?(file|path|filepath|name))?",
    "image path": "(file|image|img) ?(path|name)|path|file|fname|(image|img) id",
    "label": r"(label|class|categor(y|ie)|target|sentiment|cls|y)s?( id| idx| index)?|(is|has) \w+|answer start",
    "id": "id|idx|index|uid",
    "float": "score|rating|reward|weight|price|duration|similarity|prob",
    "size": "width|height|length|len|size|count",
    "box": "bbox|box",
    "date": "date|time|timestamp|datetime",
    "split": "split|subset",
    "text": r"(text|sentence|content|caption|prompt|completion|response|instruction|input|output|question|answer|query"
    r"|context|document|article|summary|title|review|premise|hypothesis|chosen|rejected|problem|solution|code)s? ?\d?",
}
_PATTERNS = {kind: re.compile(rf"(?:^| )(?:{names})$") for kind, names in _KIND_BY_NAME.items()}

# By the function's name in lower case, with its module's where that is needed.
KIND_BY_CALL = {
    name: kind
    for kind, names in {
        "text": "tokenizer tokenize encode encode_plus batch_encode_plus",
        "chat": "apply_chat_template",
        "image path": "PIL.Image.open imread read_image decode_image loader pil_loader default_loader load_image",
        "audio path": "torchaudio.load librosa.load soundfile.read",
        "array path": "numpy.load",
        "bytes": "bytesio",
        "label": "int",
        "float": "float floattensor",
        "number": "tensor as_tensor longtensor from_numpy stack",
        "date": "to_datetime",
    }.items()
    for name in names.split()
}

_PREFERENCES = {"prompt": "text", "chosen": "text", "rejected": "text"}
# The plainest set of columns that each takes, with their kinds.
TRAINERS = {
    f"{name}Trainer": columns
    for names, columns in (
        (("SFT",), {"text": "text"}),
        (("DPO", "ORPO", "CPO"), _PREFERENCES),
        (("Reward",), {"chosen": "text", "rejected": "text"}),
        (("KTO", "BCO"), {"prompt": "text", "completion": "text", "label": "flag"}),
        (("GRPO", "RLOO", "OnlineDPO", "NashMD", "XPO"), {"prompt": "text"}),
        (("GKD",), {"messages": "chat"}),
        (("", "Seq2Seq"), {"input_ids": "tokens", "attention_mask": "mask", "labels": "tokens"}),
    )
    for name in names
}


def kind_by_name(name: str) -> str | None:
    words = words_of(name).strip()
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(words)), None)


def named_kind(shape: Shape) -> str | None:
    return next(filter(None, map(kind_by_name, shape.names)), None)


def kind_of(shape: Shape) -> str:
    """Its use counts before its names. With no sign of anything else, it is a text."""
    named = named_kind(shape)
    if shape.kind == "number":
        return "label" if named is None else "tokens" if named in ("text", "words") else named
    if (shape.kind, named) in (("text", "words"), ("text", "chat")):
        return str(named)
    if shape.item and shape.item.fields.keys() & {"role", "from"}:
        return "chat"
    return shape.kind or named or "text"
