"""Jobs whose classes and settings come from Hydra, OmegaConf, LightningCLI or a plain YAML file."""

import pytest

MODELS = """
import lightning as L, torch

class Tidy(L.LightningModule):
    def __init__(self, net=None, keep=False):
        super().__init__()
        self.net, self.keep, self.losses = net, keep, []
        self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(12))

    def training_step(self, batch, index):
        loss = self.layers[0](batch).sum()
        if self.keep:
            self.losses.append(loss)
        return loss

class Early(L.LightningDataModule):
    def __init__(self, device="cuda"):
        self.mean = torch.zeros(3).to(device)
"""
HYDRA = {
    "models.py": MODELS,
    "train.py": """
        import hydra
        from hydra.utils import instantiate

        @hydra.main(version_base="1.3", config_path="conf", config_name="train")
        def main(cfg):
            data = instantiate(cfg.get("data"))
            instantiate(cfg.trainer).fit(instantiate(cfg.model), datamodule=data)

        if __name__ == "__main__":
            main()
    """,
    "conf/train.yaml": "defaults: [_self_, {trainer: one}, {data: null}]\nmodel: {_target_: models.Tidy}",
    "conf/trainer/one.yaml": "_target_: lightning.Trainer\ndevices: [0]",
}
DDP = {"conf/trainer/ddp.yaml": "defaults: [one]\nstrategy: ddp\ndevices: 4"}
EARLY = {"conf/data/early.yaml": "_target_: models.Early"}
CLI = {
    "models.py": MODELS,
    "train.py": """
        from lightning.pytorch.cli import LightningCLI
        import models

        if __name__ == "__main__":
            LightningCLI()
    """,
}


def found(audit, rule):
    return [finding for finding in audit.findings if finding.rule == rule]


def test_hydra_targets_make_the_job(scanned):
    (job,) = scanned(HYDRA).jobs
    assert (job.trains, job.launcher, job.multi_process) == (True, "lightning", "none")


def test_other_options_are_conditions_of_a_finding(scanned):
    (finding,) = found(scanned(HYDRA | DDP | EARLY), "cuda-before-set-device")
    assert finding.path == "models.py"
    assert {"with `trainer=ddp`", "with `data=early`"} <= set(finding.conditions)


def test_without_an_option_for_several_ranks_there_is_no_such_finding(scanned):
    assert not found(scanned(HYDRA | EARLY), "cuda-before-set-device")


def test_an_option_that_runs_on_the_cpu_is_no_evidence_of_gpus(scanned):
    on_cpu = {"conf/trainer/sim.yaml": "defaults: [one]\nstrategy: ddp\ndevices: 2\naccelerator: cpu"}
    assert not found(scanned(HYDRA | EARLY | on_cpu), "cuda-before-set-device")


def test_options_of_one_group_exclude_each_other(scanned):
    options = {
        "conf/trainer/ddp.yaml": DDP["conf/trainer/ddp.yaml"],
        "conf/trainer/early.yaml": "# @package _global_\ntrainer: {_target_: lightning.Trainer, devices: [0]}\n"
        "data: {_target_: models.Early}",
    }
    assert not found(scanned(HYDRA | options), "cuda-before-set-device")


def test_a_launch_command_overrides_the_config(scanned):
    script = {"run.sh": "python train.py data=early trainer.devices=[0,1]\n"}
    (finding,) = found(scanned(HYDRA | EARLY | script), "cuda-before-set-device")
    assert finding.conditions == ["with `data=early trainer.devices=[0,1]`"]


def test_a_finding_about_a_setting_is_placed_in_its_file(scanned):
    option = {"conf/trainer/fsdp.yaml": "defaults: [one]\ndevices: 4\nstrategy: fsdp\n"}
    (finding,) = found(scanned(HYDRA | DDP | option), "fsdp-no-wrap-policy")
    assert (finding.path, finding.line, finding.column) == ("conf/trainer/fsdp.yaml", 3, 11)
    assert finding.conditions == ["with `trainer=fsdp`"]


def test_a_nested_target_is_built_first(scanned):
    strategy = "defaults: [one]\ndevices: 4\nstrategy:\n  _target_: lightning.pytorch.strategies.FSDPStrategy\n"
    assert found(scanned(HYDRA | {"conf/trainer/fsdp.yaml": strategy}), "fsdp-no-wrap-policy")
    policy = "  auto_wrap_policy: {_target_: torch.distributed.fsdp.wrap.size_based_auto_wrap_policy, _partial_: true}"
    assert not found(scanned(HYDRA | {"conf/trainer/fsdp.yaml": strategy + policy}), "fsdp-no-wrap-policy")


def test_a_config_that_does_not_parse_is_reported(scanned):
    audit = scanned(HYDRA | {"conf/trainer/one.yaml": "devices: [0"}, "train.py")
    assert [finding.path for finding in found(audit, "config-syntax")] == ["conf/trainer/one.yaml"]


CONFIG = (
    "trainer: {devices: 4}\nmodel: {class_path: models.Tidy}\ndata:\n  class_path: Early\n  init_args: {device: %s}"
)


@pytest.mark.parametrize(
    "files",
    [
        {"configs/fit.yaml": CONFIG},
        {"other.yml": f"seed: 1\n{CONFIG}", "run.sh": "python train.py fit --config other.yml"},
        {"run.sh": "python train.py fit --trainer.devices 4 --model Tidy --data=models.Early --data.device %s"},
    ],
)
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_lightning_cli(scanned, files, device):
    audit = scanned(CLI | {name: text.replace("%s", device) for name, text in files.items()})
    assert audit.jobs[0].trains
    assert len(found(audit, "cuda-before-set-device")) == (device == "cuda")


def test_lightning_cli_takes_trainer_defaults_unless_the_config_says_otherwise(scanned):
    call = "LightningCLI(models.Tidy, trainer_defaults={'strategy': 'fsdp', 'devices': 2}, args=%s)"
    for args, count in (("['fit']", 1), ("['fit', '--trainer.strategy=ddp']", 0)):
        audit = scanned(CLI | {"train.py": CLI["train.py"].replace("LightningCLI()", call % args)})
        assert len(found(audit, "fsdp-no-wrap-policy")) == count


def test_each_command_of_a_jsonargparse_cli_is_a_run_of_its_own(scanned):
    commands = "".join(f"def idle{index}(): pass\n" for index in range(12))
    script = f"""import os, torch, jsonargparse
{commands}
def chat():
    torch.ones(1).cuda()
def train():
    torch.ones(2).cuda()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
if __name__ == "__main__":
    jsonargparse.CLI([{", ".join(f"idle{index}" for index in range(12))}, chat, train])
"""
    (finding,) = found(scanned({"train.py": script}), "cuda-before-set-device")
    assert script.splitlines()[finding.line - 1].strip() == "torch.ones(2).cuda()"
    assert finding.conditions == ["with the command `train`"]


# Each snippet decides `device`. Only "cuda" lands on GPU 0, so the finding shows what the scan made of it.
JOB = """
import os, torch
torch.ones(1).to(device)
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
"""
OMEGACONF = "from omegaconf import OmegaConf, DictConfig\n"
READERS = {
    "yaml": "import yaml\nwith open('a.yaml') as file:\n    device = yaml.safe_load(file)['run']['device']",
    "text of a path": "import yaml, pathlib\ntext = (pathlib.Path(__file__).parent / 'a.yaml').read_text()\n"
    "device = yaml.safe_load(text).get('run', {}).get('device')",
    "json": "import json\ndevice = json.loads(open('a.json').read())['device']",
    "default of a flag": "import argparse, yaml\nparser = argparse.ArgumentParser()\n"
    "parser.add_argument('--config', default='a.yaml')\n"
    "device = yaml.load(open(parser.parse_args().config))['run']['device']",
    "flag of a launch": "import argparse, yaml\nparser = argparse.ArgumentParser()\nparser.add_argument('--settings')\n"
    "device = yaml.load(open(parser.parse_args().settings))['run']['device']",
    "copied key by key": "import argparse, yaml\nargs = argparse.Namespace()\n"
    "for key, value in yaml.safe_load(open('long.yaml')).items():\n    setattr(args, key, value)\ndevice = args.device",
    "easydict": "import yaml, easydict\ndevice = easydict.EasyDict(yaml.safe_load(open('a.yaml'))).run.device",
    "own wrapper": "import yaml\nclass Keys(dict):\n    __getattr__ = dict.__getitem__\n"
    "device = getattr(Keys(yaml.safe_load(open('a.yaml'))).run, 'device', 'cpu')",
    "yacs": "from yacs.config import CfgNode\nc = CfgNode()\nc.run = CfgNode()\nc.run.device = 'mps'\n"
    "c = c.clone()\nc.merge_from_file('a.yaml')\nc.freeze()\ndevice = c.run.device",
    "load": OMEGACONF + "c = OmegaConf.load('a.yaml')\ndevice = c.same if isinstance(c, DictConfig) else 'mps'",
    "merge": OMEGACONF + "base = OmegaConf.create('where: ${run.device}')\n"
    "device = OmegaConf.merge(base, {'run': {'device': 'mps'}}, OmegaConf.load('a.yaml')).where",
    "from_cli": OMEGACONF + "device = OmegaConf.merge({'given': 'mps'}, OmegaConf.from_cli()).given",
    "select and update": OMEGACONF + "import copy\nc = copy.deepcopy(OmegaConf.load('a.yaml'))\n"
    "OmegaConf.update(c, 'run.other', OmegaConf.select(c, 'run.device'))\n"
    "device = dict(**OmegaConf.to_container(c)['run'])['other']",
    "compose": "import hydra\nwith hydra.initialize(config_path='.'):\n"
    "    device = hydra.compose('a', overrides=['+x=${same}']).x",
    "config store": "import dataclasses, hydra\nfrom hydra.core.config_store import ConfigStore\n"
    "@dataclasses.dataclass\nclass Run:\n    device: str = 'WANTED'\n"
    "ConfigStore.instance().store(name='stored', node=Run)\n"
    "device = hydra.main(None, 'stored')(lambda cfg: cfg.device)()",
    "partial and positional": "from hydra.utils import instantiate\n"
    "device = instantiate({'_target_': 'torch.device', '_args_': ['WANTED'], '_partial_': True})()",
    "dotted path in a config": "import importlib, yaml\nconfig = yaml.safe_load(open('a.yaml'))\n"
    "module, name = config['target'].rsplit('.', 1)\n"
    "device = getattr(importlib.import_module(module), name)(**config.get('run', {})).device",
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_values_arrive_from_their_files(scanned, reader, device):
    files = {
        "train.py": READERS[reader] + JOB,
        "a.yaml": "run: {device: WANTED}\nsame: ${run.device}\ntarget: parts.Part",
        "long.yaml": "".join(f"key{index}: {index}\n" for index in range(20)) + "device: WANTED",
        "a.json": '{"device": "WANTED"}',
        "parts.py": "class Part:\n    def __init__(self, device):\n        self.device = device",
        "run.sh": "torchrun --nproc_per_node 2 train.py given=WANTED --settings a.yaml",
    }
    audit = scanned({name: text.replace("WANTED", device) for name, text in files.items()}, "train.py")
    assert len([finding for finding in audit.findings if finding.path == "train.py"]) == (device == "cuda")


def test_a_script_that_names_no_config_takes_each_of_its_folder(scanned):
    trainer = "model: {_target_: models.Tidy}\ntrainer: {_target_: lightning.Trainer, devices: 2, strategy: %s}"
    files = {
        "models.py": MODELS,
        "train.py": HYDRA["train.py"].replace(', config_name="train"', ""),
        "conf/a.yaml": trainer % "ddp",
        "conf/b.yaml": trainer % "fsdp",
    }
    (finding,) = found(scanned(files), "fsdp-no-wrap-policy")
    assert (finding.path, finding.conditions) == ("conf/b.yaml", ["with `--config-name b`"])


def test_each_launch_is_judged_with_its_own_overrides(scanned):
    batch = "#!/bin/bash\n#SBATCH --nodes=1\n#SBATCH --ntasks-per-node=8\nsrun python train.py trainer=ddp %s\n"
    scripts = {"right.sbatch": batch % "trainer.devices=8", "wrong.sbatch": batch % ""}
    one = {"conf/trainer/one.yaml": "_target_: lightning.Trainer\ndevices: 1"}
    findings = found(scanned(HYDRA | one | DDP | scripts), "slurm-tasks-mismatch")
    assert [finding.path for finding in findings] == ["wrong.sbatch"]


def test_no_fix_edits_the_call_that_builds_a_target(scanned):
    script = """
        import hydra, os, torch

        @hydra.main(config_path=".", config_name="train")
        def main(cfg):
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            torch.distributed.init_process_group("nccl")
            model = torch.nn.Linear(4, 4).cuda()
            torch.save(model.state_dict(), "last.pt")
            model.load_state_dict(hydra.utils.instantiate(cfg.resume)["weights"])

        if __name__ == "__main__":
            main()
    """
    config = "resume:\n  weights: {_target_: torch.load, _args_: [last.pt]}"
    (finding,) = found(scanned({"train.py": script, "train.yaml": config}), "load-without-map-location")
    assert finding.patch is None


def test_a_config_that_holds_itself_is_not_walked(scanned):
    script = """
        import hydra
        from omegaconf import OmegaConf

        config = OmegaConf.load("a.yaml")
        config.a = config.b = config.c = config.d = [config, config]
        hydra.utils.instantiate(config)
        OmegaConf.merge(config, config)
        OmegaConf.to_container(config).loss.backward()
    """
    audit = scanned({"train.py": script, "a.yaml": "_target_: torch.nn.Identity"})
    assert audit.jobs[0].trains
    assert not audit.gaps
