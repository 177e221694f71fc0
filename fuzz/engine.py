"""One target under atheris. `python -m fuzz.engine TARGET FILE` runs one input again."""

import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["auditor", "auditor_rules"]):
    from auditor.rule.registry import all_rules
    from fuzz.targets import TARGETS

    all_rules()


def main() -> None:
    target = TARGETS[sys.argv.pop(1)]

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        random = Random(seed)
        return atheris.Mutate(data, most) if random.random() < 0.25 else target.mutate(data, random)[:most]

    with tempfile.TemporaryDirectory() as scratch:
        atheris.Setup(sys.argv, lambda data: target.run(Path(scratch, "project"), data), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
