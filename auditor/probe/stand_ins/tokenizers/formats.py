"""The vocabulary as the files that tokenizers are read from."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable

from ...state import Probe
from .._makers import MAKERS, Maker
from .vocabulary import BYTES, CHAT_TEMPLATE, DETAIL, PAIRS, ROLES, SIZE, SPECIAL, TOKENS, spelled

# SentencePiece's kinds of piece.
_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6


def install(probe: Probe) -> None:
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE, **ROLES}
    for names, content in (
        (("tokenizer.json",), tokenizer_json),
        (("tokenizer_config.json",), lambda: json.dumps(settings)),
        (("vocab.json", "encoder.json"), lambda: json.dumps(_vocabulary(SIZE))),
        (("merges.txt", "vocab.bpe"), lambda: "\n".join(["#version: 0.2", *_merges(SIZE), ""])),
    ):
        MAKERS.update(dict.fromkeys(names, _maker(content)))
    MAKERS.update(dict.fromkeys(("tokenizer.model", "spiece.model", "bpe.model"), SENTENCEPIECE))


def _maker(content: Callable[[], str]) -> Maker:
    return Maker("tokenizer", lambda name: (content().encode(), DETAIL))


def _vocabulary(size: int) -> dict[str, int]:
    return {token: index for index, token in enumerate([*SPECIAL, *map(spelled, TOKENS)][:size])}


def _merges(size: int) -> list[str]:
    return [" ".join(spelled(token)) for token in TOKENS[len(BYTES) : size - len(SPECIAL)]]


def tokenizer_json(size: int = SIZE) -> str:
    """With at most `size` tokens. Below 272, some bytes are unknown."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    model = {"type": "BPE", "unk_token": ROLES["unk_token"], "vocab": _vocabulary(size), "merges": _merges(size)}
    added = [{"id": index, "content": token, **flags} for index, token in enumerate(SPECIAL)]
    parts = {"pre_tokenizer": byte_level, "post_processor": byte_level, "decoder": byte_level, "model": model}
    return json.dumps({"version": "1.0", "added_tokens": added, **parts})


def _sentencepiece(name: str) -> tuple[bytes, str]:
    """A `ModelProto`, written by hand since the job may not have protobuf."""
    pieces = [("<unk>", _UNKNOWN), ("<s>", _CONTROL), ("</s>", _CONTROL)]
    pieces += [(f"<0x{value:02X}>", _BYTE) for value in range(len(BYTES))]
    pieces += [(text.replace(" ", "▁"), _NORMAL) for text in (*map(chr, range(32, 127)), *PAIRS)]
    score = b"\x15" + struct.pack("<f", -1)
    listed = b"".join(_field(1, _field(1, text.encode()) + score + bytes([0x18, kind])) for text, kind in pieces)
    byte_fallback = b"\x98\x02\x01"
    return listed + _field(2, byte_fallback) + _field(3, _field(1, b"identity")), DETAIL


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


SENTENCEPIECE = Maker("tokenizer", _sentencepiece)
