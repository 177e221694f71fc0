"""Evaluations in which a Transformers Trainer keeps a language model's logits for every example."""

import re
from typing import NamedTuple

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.values import MISSING, Instance, Value, options

_VOCABULARY_HEAD = re.compile(
    r"For(CausalLM|MaskedLM|Seq2SeqLM|ConditionalGeneration|SpeechSeq2Seq|Vision2Seq|ImageTextToText)$|LMHead"
)
# Protein and nucleotide models, whose vocabularies have a few dozen tokens.
_TINY_VOCABULARY = ("Esm",)


class Head(NamedTuple):
    when: Condition
    model: str


def vocabulary_head(model: Value, when: Condition, depth: int = 3) -> Head | None:
    """When the model, or the one that it wraps, gives a score to each token of a vocabulary; and its class."""
    found = []
    for its, one in options(model):
        if not isinstance(one, Instance) or not its & when:
            continue
        names = [cls.name for cls in one.cls.lineage if not cls.in_project]
        inner = MISSING if one.cls.in_project or not depth else one.slots.values.get("module", MISSING)
        if any(_VOCABULARY_HEAD.search(name) and not name.startswith(_TINY_VOCABULARY) for name in names):
            found.append(Head(its & when, one.cls.name))
        elif wrapped := vocabulary_head(inner, its & when, depth - 1):
            found.append(wrapped)
    return Head(any_of(head.when for head in found), found[0].model) if found else None
