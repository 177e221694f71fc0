"""The calls that ask for a tokenizer by name, or read its file in native code."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...pretrained import FOR_THE_HUB
from ...state import Probe
from ...tracing.patching import wrap, wrap_class_method
from .._missing import JOB, provide, readable
from .._needs import has_fallback
from .._saved import saved_files
from .formats import SENTENCEPIECE, tokenizer_json
from .vocabulary import CHAT_TEMPLATE, DETAIL, ROLES, SIZE, SPECIAL, TOKENS

_VOCABULARY = re.compile(r"tokenizer\.json|tekken\.json|vocab|\.model$|\.spm$|tiktoken")
_KEPT_OPTIONS = (*ROLES, "padding_side", "truncation_side", "model_max_length", "additional_special_tokens")
# Transformers 5 answers for missing files with a tokenizer that has its special tokens and little else.
_FEWEST_TOKENS = 4
_USUAL_LENGTH = 512


def install(probe: Probe) -> None:
    def patch_class(name: str, module: Any) -> None:
        wrap_class_method(getattr(module, name), "from_pretrained", _from_pretrained)

    def patch_sentencepiece(module: Any) -> None:
        wrap(module.SentencePieceProcessor, "LoadFromFile", _load_pieces)

    after = probe.imports.after
    after("transformers.models.auto.tokenization_auto", partial(patch_class, "AutoTokenizer"))
    after("transformers.tokenization_utils_base", partial(patch_class, "PreTrainedTokenizerBase"))
    after("sentencepiece", patch_sentencepiece)
    after("tiktoken.registry", partial(wrap, name="get_encoding", replacement=_get_encoding))
    after("tiktoken.load", partial(wrap, name="load_tiktoken_bpe", replacement=_load_ranks))


def _from_pretrained(
    load: Callable[..., Any], /, pretrained_model_name_or_path: Any, *args: Any, **options: Any
) -> Any:
    name = pretrained_model_name_or_path

    def is_missing() -> bool:
        return not any(map(_VOCABULARY.search, saved_files(name, options))) and not has_fallback(JOB.probe.files)

    try:
        tokenizer = load(name, *args, **options)
    except Exception:
        # Each class and release fails in its own way.
        if not is_missing():
            raise
    else:
        if not is_missing() or len(tokenizer) - len(tokenizer.get_added_vocab()) >= _FEWEST_TOKENS:
            return tokenizer
    JOB.probe.stood_in("tokenizer", str(name), DETAIL)
    return _small_tokenizer(name, options)


def _small_tokenizer(name: Any, options: dict[str, Any]) -> Any:
    from tokenizers import Tokenizer

    transformers, config = sys.modules["transformers"], {}
    with suppress(OSError):
        hub = {each: options[each] for each in FOR_THE_HUB if each in options}
        config, _ = transformers.PretrainedConfig.get_config_dict(name, **hub)
    length = config.get("max_position_embeddings") or config.get("n_positions") or _USUAL_LENGTH
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(tokenizer_json(config.get("vocab_size") or SIZE)),
        name_or_path=str(name),
        chat_template=CHAT_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
        **{**ROLES, "model_max_length": length, **{each: options[each] for each in _KEPT_OPTIONS if options.get(each)}},
    )


def _load_pieces(load: Callable[..., Any], processor: Any, /, path: Any) -> Any:
    provide(path, SENTENCEPIECE)
    return load(processor, readable(path))


def _load_ranks(load: Callable[..., Any], /, tiktoken_bpe_file: Any, *args: Any, **options: Any) -> Any:
    """A `tokenizer.model` may be in either format, so the reader decides. It must not cache what was made up."""
    if provide(tiktoken_bpe_file, SENTENCEPIECE):
        return _ranks()
    return load(tiktoken_bpe_file, *args, **options)


def _ranks() -> dict[bytes, int]:
    return {token: rank for rank, token in enumerate(TOKENS)}


def _get_encoding(get: Callable[..., Any], /, encoding_name: str) -> Any:
    try:
        return get(encoding_name)
    except OSError:
        if has_fallback(JOB.probe.files):
            raise
    JOB.probe.stood_in("tokenizer", encoding_name, DETAIL)
    special = {token: rank for rank, token in enumerate(SPECIAL, len(TOKENS)) if token.startswith("<|")}
    registry = sys.modules["tiktoken.registry"]
    encoding = registry.Encoding(encoding_name, pat_str=r" ?\S+|\s+", mergeable_ranks=_ranks(), special_tokens=special)
    return registry.ENCODINGS.setdefault(encoding_name, encoding)
