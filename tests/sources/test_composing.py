"""Composition, against Hydra and jsonargparse themselves."""

import random
from pathlib import Path
from textwrap import dedent

import hydra
import jsonargparse
import pytest
import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from auditor.model.finding import Location
from auditor.model.launch import Argument
from auditor.sources.configs import parse_config, plain, read_config
from auditor.sources.configs.composing import flags, trees
from auditor.sources.configs.composing.folders import ConfigFolders
from auditor.sources.configs.composing.hydra import compose
from auditor.sources.configs.composing.overrides import parse_overrides

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `_self_`")

PROJECT = {
    "train.yaml": """
        defaults:
          - _self_
          - trainer: default
          - model: small
          - model@teacher: small
          - callbacks: [stop, save]
          - pair: ${model}_${trainer}
          - optional local: default
          - experiment: null
        seed: 1
        name: run-${seed}-${model.net.width}
        copy: ${model.net}
        width: ${copy.width}
        tags: [a, "${name}"]
        hydra: {run: {dir: .}}
    """,
    "trainer/default.yaml": "devices: 1\naccelerator: cpu\nnested: {same: '${..devices}', own: '${.same}'}",
    "trainer/ddp.yaml": "defaults: [default]\ndevices: 4\nstrategy: ddp",
    "model/small.yaml": "defaults:\n  - net: mlp\n  - /shared/rate@_here_\n  - _self_\nnet: {depth: 2}",
    "model/net/mlp.yaml": "width: 8\ndepth: 1",
    "model/net/wide.yaml": "width: 512\ndepth: ???",
    "shared/rate.yaml": "lr: 1e-3",
    "callbacks/stop.yaml": "# Too late:\n# @package elsewhere\nstop: {patience: 3}",
    "callbacks/save.yaml": "\n# @package saving.options\nevery: 2",
    "pair/small_default.yaml": "kind: one",
    "pair/small_ddp.yaml": "kind: many",
    "extra/on.yaml": "# @package _global_\nseed: 7",
    "experiment/big.yaml": """
        # @package _global_
        defaults:
          - override /trainer: ddp
          - override /model/net: wide
        trainer: {devices: 8}
    """,
}
COMMANDS = [
    "",
    "trainer=ddp",
    "experiment=big",
    "experiment=big trainer=default",
    "model/net=wide",
    "model/net@teacher.net=wide",
    "+extra=on",
    "~model@teacher",
    "callbacks=[save]",
    "trainer.devices=[0,1] +trainer.precision=16-mixed ++seed=null ~trainer.accelerator",
    "model.lr=3e-4 tags.0=yes +more={a:1,b:{c:True}} +quoted='1' +empty=",
]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))


def words(command):
    return [Argument(word, Location("run.sh", 1, 1, 1, 2)) for word in command.split()]


def ours(folder, command=""):
    def read(file):
        return read_config(file, file.relative_to(folder).as_posix())

    source = ConfigFolders(folder, [folder], [str(file) for file in folder.rglob("*.yaml")], {}, read)
    return compose(source, "train", parse_overrides(words(command)))


def hydras(folder, command=""):
    with hydra.initialize_config_dir(str(folder), version_base="1.3"):
        return OmegaConf.to_container(hydra.compose("train", command.split()), resolve=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_project_composes_as_in_hydra(tmp_path, command):
    write(tmp_path, PROJECT)
    assert plain(ours(tmp_path, command).tree) == hydras(tmp_path, command)


def random_project(chance):
    def content():
        return {key: chance.choice([chance.randrange(100), {chance.choice("xy"): chance.randrange(100)}, None])
                for key in chance.sample("abxy", 2)}  # fmt: skip

    def document(below, others=()):
        lines = [{group + chance.choice(["", "", "@moved", "@_global_"]): chance.choice("pq")} for group in below]
        lines += ["_self_"] * chance.randrange(2)
        chance.shuffle(lines)
        lines += [{f"override /{group}": chance.choice("pq")} for group in others if chance.random() < 0.3]
        header = chance.choice(["", "", "# @package _global_\n", "# @package x.y\n"])
        return header + yaml.safe_dump({"defaults": lines, **content()})

    files = {"train.yaml": document("ab").replace("# @package x.y\n", "")}
    for option in "pq":
        files |= {f"a/{option}.yaml": document("c"), f"a/c/{option}.yaml": document("")}
        files[f"b/{option}.yaml"] = document("", others="a")
    return files


def test_random_projects_compose_as_in_hydra(tmp_path):
    compared = 0
    for seed in range(24):
        folder = tmp_path / str(seed)
        write(folder, random_project(random.Random(seed)))
        try:
            expected = hydras(folder)
        except (HydraException, OmegaConfBaseException):
            continue
        compared += 1
        assert plain(ours(folder).tree) == expected, seed
    assert compared >= 12


def test_each_value_keeps_the_place_where_it_is_written(tmp_path):
    write(tmp_path, PROJECT)
    tree = ours(tmp_path, "trainer=ddp seed=2").tree
    assert tree.get("trainer", "strategy").at == Location("trainer/ddp.yaml", 3, 11, 3, 14)
    assert tree.get("width").at == Location("model/net/mlp.yaml", 1, 8, 1, 9)
    assert tree.get("seed").at.path == "run.sh"


def test_what_hydra_would_refuse_is_left_out(tmp_path):
    write(tmp_path, {"train.yaml": "defaults: [train, {gone: away}, ../outside, 3, {}]\na: ${b}\nb: ${a}\nc: 1"})
    composed = ours(tmp_path, "~nothing.here")
    assert plain(composed.tree) == {"a": "${b}", "b": "${a}", "c": 1}
    assert "gone/away" in composed.absent


def test_references_that_multiply_are_not_all_expanded():
    lines = [f"k{level}: " + str([f"${{k{level + 1}}}"] * 9) for level in range(12)]
    tree = trees.resolve(parse_config("\n".join([*lines, "k12: 1"]), "config.yaml", "yaml"))
    assert sum(1 for _ in trees.leaves(tree)) < 100_000


class Part:
    def __init__(self, size: int | None = None, name: str | None = None):
        pass


class Wheel(Part):
    pass


def without_nones(value):
    if isinstance(value, dict):
        return {key: kept for key, inner in value.items() if (kept := without_nones(inner)) not in (None, {})}
    return [without_nones(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "command",
    [
        "--config a.yaml",
        "--config a.yaml --config b.yaml --trainer.size=3",
        "--trainer.size 3 --config a.yaml",
        "--config a.yaml --model.name x --model.init_args.size 5",
        f"--model {__name__}.Wheel --model.size 1",
        f"--config a.yaml --parts+={__name__}.Part --parts.size 2",
        "--trainer trainer.yaml",
    ],
)
def test_flags_are_read_as_by_jsonargparse(tmp_path, monkeypatch, command):
    wheel = f"{{class_path: {__name__}.Wheel, init_args: {{size: 9}}}}"
    write(
        tmp_path,
        {
            "a.yaml": f"trainer: {{size: 1, name: a}}\nmodel: {wheel}\nparts: [{wheel}]",
            "b.yaml": "trainer.name: b\nmodel: {init_args: {name: b}}",
            "trainer.yaml": "size: 4",
        },
    )
    monkeypatch.chdir(tmp_path)
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(Part, "trainer")
    parser.add_argument("--model", type=Part)
    parser.add_argument("--parts", type=list[Part])
    expected = yaml.safe_load(parser.dump(parser.parse_args(command.split())))

    tree = flags.parse_flags(words(command), (), lambda name: read_config(Path(name.value), name.value))
    assert plain(tree) == without_nones(expected)
