"""What the tables say about the frameworks is so in their installed sources, which are read and not imported."""

import ast
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from auditor.frameworks.collectives import METHODS

SOURCES = {
    "accelerator": "accelerate/accelerator.py",
    "fabric": "lightning/fabric/fabric.py",
    "strategy": "lightning/fabric/strategies/strategy.py",
    "lightning trainer": "lightning/pytorch/trainer/trainer.py",
    "lightning module": "lightning/pytorch/core/module.py",
    "transformers trainer": "transformers/trainer.py",
    "training arguments": "transformers/training_args.py",
    "engine": "deepspeed/runtime/engine.py",
}


@cache
def functions_in(source):
    package, _, file = source.partition("/")
    tree = ast.parse((Path(find_spec(package).origin).parent / file).read_text())
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}


def calls_made_by(source, function):
    calls = [node.func for node in ast.walk(functions_in(source)[function]) if isinstance(node, ast.Call)]
    return " ".join(map(ast.unparse, calls))


@pytest.mark.parametrize("kind", METHODS)
def test_each_method_exists(kind):
    # Fabric's strategies call it `all_reduce`, and the Trainer's `reduce`.
    assert METHODS[kind].keys() - functions_in(SOURCES[kind]).keys() <= {"reduce"}


@pytest.mark.parametrize(
    ("kind", "method", "collective"),
    [
        ("lightning trainer", "log_dir", "strategy.broadcast"),
        ("lightning trainer", "save_checkpoint", "strategy.barrier"),
        ("fabric", "save", "barrier"),
        ("fabric", "load", "barrier"),
        ("accelerator", "check_trigger", "reduce"),
        ("accelerator", "save_state", "save_fsdp_model"),
        ("accelerator", "save_model", "get_state_dict"),
        ("accelerator", "get_state_dict", "_zero3_consolidated_16bit_state_dict"),
        ("transformers trainer", "save_model", "get_state_dict"),
        ("training arguments", "main_process_first", "dist.barrier"),
        ("engine", "save_checkpoint", "dist.barrier"),
    ],
)
def test_it_hides_a_collective(kind, method, collective):
    assert re.search(rf"\b{collective}\b", calls_made_by(SOURCES[kind], method))


def test_a_transformers_model_saves_from_one_rank_and_a_peft_model_does_not():
    assert "should_save_on_this_rank" in calls_made_by("transformers/modeling_utils.py", "save_pretrained")
    assert not re.search("get_rank|this_rank", calls_made_by("peft/peft_model.py", "save_pretrained"))
