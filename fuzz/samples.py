"""The inputs that fuzzing starts from, and the projects in which a fuzzed file is used."""

import json
from pathlib import Path

_CHECKOUT = Path(__file__).parents[1]
LONGEST = 8000


def from_files(*patterns: str) -> list[bytes]:
    files = sorted(file for pattern in patterns for file in _CHECKOUT.glob(pattern))
    return [file.read_bytes() for file in files if file.stat().st_size <= LONGEST]


OVERRIDES = [
    b"g=b +trainer.devices=[0,1] ++a={b:1,c:'x'} ~g g@p=a a=${trainer.devices} b=range(3) c=1,2",
    b"fit --config c.yaml --trainer.devices 4 --trainer.callbacks+=A --trainer.callbacks.x=1 --model=B --model.y [1]",
]
HYDRA = [
    b"# @package _global_\ndefaults:\n  - g: a\n  - optional g@p: [a, b]\n  - override /g: b\n  - _self_\n"
    b"a: &a {b: '${..c}', c: x-${g.v}}\nc: {<<: *a}\n"
    b"trainer: {_target_: lightning.Trainer, devices: 2, strategy: ddp, _args_: [1], _partial_: false}\n",
    b"fit:\n  trainer:\n    devices: [0]\n    strategy: {class_path: DeepSpeedStrategy, init_args: {stage: 3}}\n",
]
# By the name that the first byte of an input picks.
PINS = {
    "requirements.txt": b"-r a.txt\ntorch>=1.8,<2 ; os_name == 'posix' \\\n --hash=a\ngit+https://h/peft.git@v0.4\n"
    b"https://h/torch-2.1.0%2Bcu118-cp311.whl\n",
    "pyproject.toml": b'[project]\ndependencies = ["torch~=2.1"]\n[tool.poetry.dependencies]\n'
    b'lightning = [{version = "^2.0 || ~1.9"}]\n[tool.audit]\nassume = ["peft==0.4.*"]\nexclude = ["a/**/[b]"]\n',
    "uv.lock": b'[[package]]\nname = "torch"\nversion = "2.1.0+cpu"\n',
    "Pipfile.lock": b'{"default": {"torch": {"version": "==2.1.0"}}}',
    "setup.cfg": b"[options]\ninstall_requires =\n  torch<2\n[options.extras_require]\na = peft!=0.4\n",
    "environment.yml": b"dependencies:\n- pytorch::pytorch=1.12|1.13=py3\n- pip:\n  - lightning===2.1\n",
}
_CELLS = ["%%time\nx = !ls\n%env A=1\n", "  a?\n  %time f(1,\n % 2)\n!pip \\\n b", "%%writefile a.py\n'''"]
NOTEBOOKS = [
    json.dumps(
        {
            "cells": [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in _CELLS],
            "metadata": {"kernelspec": {"language": "python"}},
        },
        indent=indent,
    ).encode()
    for indent in (1, None)
]
DIFFS = [b"@@ -1,3 +1,3 @@ def f():\n a\n-b\n+c\n d\n@@ -9 +9,2 @@\n-e\n+f\n+g\n\\ No newline at end of file\n"]

# Each framework reads `ds.json` or `config.yaml` in one of its jobs.
READERS_OF_JSON = {
    "engine.py": "import deepspeed\ndeepspeed.initialize(model=model, optimizer=optimizer, config='ds.json')\n",
    "light.py": "import lightning as L\nfrom lightning.pytorch.strategies import DeepSpeedStrategy\n"
    "L.Trainer(devices=2, precision='bf16-mixed', strategy=DeepSpeedStrategy(config='ds.json')).fit(model)\n",
    "hub.py": "import transformers as T\nT.Trainer(model, T.TrainingArguments('out', deepspeed='ds.json')).train()\n",
    "run.sh": "deepspeed --num_gpus 2 engine.py\ntorchrun --nproc_per_node 2 hub.py\n",
}
READERS_OF_YAML = {
    "composed.py": "import hydra\n@hydra.main(config_path='.', config_name='config')\n"
    "def main(cfg):\n    hydra.utils.instantiate(cfg.trainer).fit(model)\nmain()\n",
    "cli.py": "from lightning.pytorch.cli import LightningCLI\nLightningCLI()\n",
    "fast.py": "import accelerate\naccelerate.Accelerator().prepare(model)\n",
    "run.sh": "python cli.py fit --config config.yaml\naccelerate launch --config_file config.yaml fast.py\n",
    "g/a.yaml": "v: 1\n",
    "g/b.yaml": "# @package q\nv: ${a}\n",
}
STARTED_BY_SHELL = {"train.py": "import lightning\nlightning.Trainer(devices=2, num_nodes=2).fit(model)\n"}
