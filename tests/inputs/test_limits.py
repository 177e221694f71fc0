"""Small files that stand for vast ones. Each is scanned under a cap, beside a fault that must still be found."""

import json

import pytest

from auditor.model.errors import UsageError
from tests.inputs.capped import capped_scan
from tests.inputs.jobs import FAULT, HYDRA, LIGHTNING_CLI, TRAIN, left_out, rules_of


def lines(template, count):
    """`{i}` counts from 0, and `{j}` from 1."""
    return "".join(template.replace("{i}", str(i)).replace("{j}", str(i + 1)) + "\n" for i in range(count))


def assert_outcome(root, said):
    """`said` is what the audit must give as the cause, or None if nothing may be left out."""
    audit = capped_scan(root)
    assert FAULT in rules_of(audit)
    assert [line for line in left_out(audit) if not said or said not in line] == []
    assert bool(left_out(audit)) == bool(said)


CONSTANTS = {
    "operators": "10**10**10; 'a' * 10**10; [0] * 10**10; 1 << 10**11; 2.0**9999; 1 / 0; int('9' * 5000)\n",
    "formats": "'%9999999999d' % 1; f'{1:9999999999}'; 'a'.ljust(9999999999); f'{0x" + "f" * 9000 + "}'\n",
    "ranges": "list(range(999999999999))\nfor i in range(99999999999999999999999): pass\n",
    "text": "s = 'aa'\n" + "s = s + s; s = f'{s}{s}'; s = s.replace('a', 'aaaa'); s = s.join([s, s])\n" * 40,
    "lists": "s = [1]\n" + "s = s + s; s.extend(s); s = [*s, *s]\n" * 40,
    "trees": "s = (1,)\n" + "s = (s, {'a': s})\n" * 60 + "import copy; copy.deepcopy(s); s == s; f'{s}'\n",
    "recursion": lines("def r{i}(n): return " + " + ".join(f"r{i}(n)" for i in range(9)), 9) + "r0(1)\n",
    "calls": "def f0(): return 1\n" + lines("def f{j}(): return f{i}() + f{i}()", 60) + "f60()\n",
    "classes": "class A0: pass\nclass B0: pass\n"
    + lines("class A{j}(A{i}, B{i}): pass\nclass B{j}(A{i}, B{i}): pass", 60)
    + "A60().x\n",
    "loops": "".join(" " * depth + "for a in range(8):\n" for depth in range(18)) + " " * 18 + "x = 1\n",
    "imports": "from cycle_a import *\n",
}


def test_python_that_would_never_finish_is_followed_to_its_end(tree):
    cycle = {"cycle_a.py": "from cycle_b import *\nimport train", "cycle_b.py": "from cycle_a import *"}
    assert_outcome(tree({"train.py": "".join(CONSTANTS.values()) + TRAIN, **cycle}), None)


def test_calls_that_nest_too_deeply(tree):
    chain = "def f0(): return 1\n" + lines("def f{j}(): return f{i}()", 300) + "f300()\n"
    assert_outcome(tree({"train.py": chain + TRAIN}), "calls nested more than 120 deep")


@pytest.mark.slow
def test_a_comprehension_with_endless_passes(tree):
    endless = "x = [1 " + "for a in (1, 2, 3, 4, 5, 6, 7, 8) " * 20 + "]\nprint(x)\n"
    assert_outcome(tree({"train.py": TRAIN, "other.py": endless}), "stopped before its end")


TOO_MUCH, TOO_DEEP = "expands to too much text", "nested more than 100 levels"
SHELL = {
    "braces": ("echo {1..9999999999} " + "{a,b}" * 50 + " $((10**10**10))", None),
    "array": ("A=(x)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 60, None),
    "arguments": ("set -- a\n" + 'set -- "$@" "$@"\n' * 40, None),
    "here-document": ("A=x\n" + 'read -r -d "" A <<E\n$A$A\nE\n' * 60, None),
    "default": ("A0=x\n" + lines(": ${A{j}:=$A{i}$A{i}}", 60), None),
    "folder": ("cd a\n" + 'cd "$PWD/$PWD"\n' * 60, None),
    "replacement": (f"A={'x' * 1000}\nB={'y' * 49_000}\n" + "echo ${A//x/$B}", None),
    "test": ("test " + "! " * 5000 + "a", None),
    "nul": ("accelerate launch --config_file a\0b train.py", None),
    "copies": (f"A={'x' * 49_000}\n" + lines("B{i}=y$A", 20_000), TOO_MUCH),
    "branches": (lines("A{i}=1", 3000) + "[ -d a ] && B=1\n" * 2000, TOO_MUCH),
    "sources": ("source long.sh\n" * 4000, TOO_MUCH),
    "functions": (lines("f{i}() { f{j}; f{j}; f{j}; }", 18) + "f0", "more than 20,000 commands"),
    "substitutions": ("echo " + "$(" * 5000 + "a" + ")" * 5000, TOO_DEEP),
    "defaults": ("echo " + "${A:-" * 2000 + "a" + "}" * 2000, TOO_DEEP),
    "elif": ("if a; then b\n" + "elif a; then b\n" * 3000 + "fi", TOO_DEEP),
    "wrappers": ("srun " * 2000 + "a", TOO_DEEP),
    "scripts": ("source s0.sh", "start each other more than 16 deep"),
    "grammar": ("cat <<E " * 50_000, "could not be read"),
    "open here-documents": ("cat <<E\n{\n" * 50_000 + '"zero_optimization": 1', "could not be read"),
    "comments": ("# audit: ignore[" * 30_000, None),
}


# These spend the whole budget of a script.
COSTLY = ("branches", "copies", "elif", "functions", "grammar", "open here-documents")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in COSTLY)) for name in SHELL])
def test_shell(tree, name):
    script, said = SHELL[name]
    others = {"long.sh": "#" * 500_000} if name == "sources" else {}
    others |= {f"s{i}.sh": f"source s{i + 1}.sh" for i in range(20)} if name == "scripts" else {}
    assert_outcome(tree({"train.py": TRAIN, "run.sh": f"torchrun train.py\n{script}\n", **others}), said)


def aliases(levels):
    return "l0: &l0 [x, x]\n" + lines("l{j}: &l{j} [*l{i}, *l{i}]", levels)


def composed(**files):
    return {"composed.py": HYDRA, **{f"conf/{name}.yaml": text for name, text in files.items()}}


def notebook(cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": "a"}] * cells})


EXPANDS = "expands to more than 200,000 values"
FILES = {
    "aliases in a group": (composed(job="defaults: [a]", a=aliases(40)), EXPANDS),
    "aliases in a launcher's file": (
        {"run.sh": "accelerate launch --config_file a.yaml train.py", "a.yaml": aliases(40)},
        EXPANDS,
    ),
    "aliases in an environment": ({"environment.yml": aliases(40) + "dependencies: *l40"}, EXPANDS),
    "one large group many times": (
        composed(job="defaults:\n" + lines("- a@p{i}", 300), a=aliases(13)),
        "come to more than 200,000 values",
    ),
    "groups that double": (
        composed(job="defaults: [a0]", **{f"a{i}": f"defaults: [a{i + 1}@x, a{i + 1}@y]" for i in range(25)}),
        "name more than 400 configs",
    ),
    "groups in a chain": (
        composed(job="defaults: [a0]", **{f"a{i}": f"defaults: [a{i + 1}]" for i in range(40)}),
        "nested more than 32 deep",
    ),
    "references that double": (composed(job="a0: 1\n" + lines("a{j}: ['${a{i}}', '${a{i}}']", 50)), None),
    "an override's key": ({**composed(job="a: 1"), "run.sh": f"python composed.py +{'a.' * 20_000}a=1"}, None),
    "a flag's key": ({"cli.py": LIGHTNING_CLI, "run.sh": f"python cli.py fit --{'a.' * 20_000}a=1"}, None),
    "a number in JSON": ({"ds.json": f'{{"zero_optimization": {{"stage": {"9" * 4000}}}}}'}, "too large"),
    "a number in YAML": ({"a.yaml": f"trainer:\n zero_optimization: {{}}\n ? 0x{'f' * 9000}\n : 1"}, None),
    "a requirement": ({"requirements.txt": f"torch{' ' * 500_000}x\n{'git+' * 200_000}"}, None),
    "many requirements": ({"requirements.txt": lines("torch>=0.{i}", 50_000)}, "in more than 200 ways"),
    "a key in a Pipfile": ({"Pipfile": "a." * 200_000 + "a = 1"}, "more than 100 parts"),
    "wildcards": ({".gitignore": "*a" * 20 + "*b\n", "a" * 60 + ".py": ""}, None),
    "cells": ({"a.ipynb": notebook(20_000)}, "more than 5,000 cells"),
    "blank lines": ({"a.ipynb": "\n" * 3_000_000 + notebook(1)}, "more than 2,000,000 lines"),
    "outputs": ({"a.ipynb": "[" + "[]," * 6_000_000 + "[]]"}, "more than 10,000,000 values"),
}


@pytest.mark.parametrize("name", FILES)
def test_configs_pins_and_notebooks(tree, name):
    files, said = FILES[name]
    assert_outcome(tree({"train.py": TRAIN, **{name: text.encode() for name, text in files.items()}}), said)


def test_settings(tree):
    with pytest.raises(UsageError, match="a key has more than 100 parts"):
        capped_scan(tree({"audit.toml": "a." * 200_000 + "a = 1"}))
