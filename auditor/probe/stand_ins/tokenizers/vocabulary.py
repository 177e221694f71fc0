"""The one vocabulary that every format holds."""

from __future__ import annotations

from string import ascii_lowercase

DETAIL = "a small byte-level tokenizer"
ROLES = {
    "unk_token": "<unk>",
    "bos_token": "<s>",
    "eos_token": "</s>",
    "pad_token": "<pad>",
    "mask_token": "<mask>",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
}
# Code looks these up by their text.
SPECIAL = (
    *ROLES.values(), "[PAD]", "[UNK]", "[MASK]", "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>",
    "<|end_of_text|>", "<|eot_id|>",
)  # fmt: skip
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] + '\\n' }}"
    "{% if message['role'] == 'assistant' %}{% generation %}{{ message['content'] }}</s>{% endgeneration %}"
    "{% else %}{{ message['content'] }}</s>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>{{ 'assistant\\n' }}{% endif %}"
)
# They halve a text's length, so that less of it is cut off.
PAIRS = [first + second for first in " " + ascii_lowercase for second in ascii_lowercase]
BYTES = [bytes([value]) for value in range(256)]
TOKENS = [*BYTES, *map(str.encode, PAIRS)]
SIZE = len(SPECIAL) + len(TOKENS)

_INVISIBLE = [*range(33), *range(127, 161), 173]
_SPELLING = {value: 256 + index for index, value in enumerate(_INVISIBLE)}


def spelled(token: bytes) -> str:
    """As byte-level BPE files write it, with a letter for each byte that does not print."""
    return token.decode("latin-1").translate(_SPELLING)
