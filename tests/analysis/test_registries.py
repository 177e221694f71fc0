"""Code that is picked by name. Only a job that reaches `Chosen.train` shows that it uses GPU 0 too early."""

from textwrap import dedent

import pytest

TRAINER = """
import torch
{imports}
{decorator}
class Chosen({base}):
    def train(self):
        torch.ones(1).cuda()
"""
JOB = """
import argparse, importlib, os, sys, torch
parser = argparse.ArgumentParser()
parser.add_argument("--trainer", default={default!r})
name = parser.parse_args().trainer
{code}
cls().train()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
"""
REGISTRY = """
TRAINERS = {}
def register(cls):
    TRAINERS[cls.__name__] = cls
    return cls
class Base:
    known = {}
    def __init_subclass__(cls, **kwargs):
        super().__init_subclass__(**kwargs)
        Base.known[cls.__name__] = cls
"""
OTHERS = "".join(f"class Other{index}:\n    def train(self): pass\n" for index in range(10))
REGISTERED = {"imports": "from kit.registry import register", "decorator": "@register"}
SUBCLASS = {"imports": "from kit.registry import Base", "base": "Base"}
FROM_REGISTRY = "import kit.trainers\nfrom kit.registry import TRAINERS\ncls = TRAINERS[name]"


def project(code, default="Chosen", init="", imports="", decorator="", base="", others=""):
    return {
        "train.py": JOB.format(code=dedent(code), default=default),
        "kit/__init__.py": "",
        "kit/registry.py": REGISTRY,
        "kit/trainers/__init__.py": init,
        "kit/trainers/chosen_trainer.py": TRAINER.format(imports=imports, decorator=decorator, base=base) + others,
    }


WAYS = {
    "getattr": project("from kit.trainers import chosen_trainer\ncls = getattr(chosen_trainer, name)", others=OTHERS),
    "getattr without a default": project(
        "import kit.trainers\ncls = getattr(kit.trainers, name)", None, "from .chosen_trainer import *"
    ),
    "module dict": project("import kit.trainers.chosen_trainer as all\ncls = all.__dict__[name]", others=OTHERS),
    "globals": project("from kit.trainers.chosen_trainer import Chosen\ncls = globals()[name]"),
    "sys.modules": project("from kit.trainers.chosen_trainer import *\ncls = getattr(sys.modules[__name__], name)"),
    "eval": project("from kit.trainers.chosen_trainer import Chosen\ncls = eval(name)"),
    "import_module": project('cls = importlib.import_module(f"kit.trainers.{name}_trainer").Chosen', None),
    "relative import_module": project(
        'cls = importlib.import_module("." + name, "kit.trainers").Chosen', "chosen_trainer"
    ),
    "locate": project("import pydoc\ncls = pydoc.locate(name)", "kit.trainers.chosen_trainer.Chosen"),
    "search of a module": project(
        """
        from kit.registry import Base
        for key, value in vars(importlib.import_module("kit.trainers." + name + "_trainer")).items():
            if key.lower() == name and issubclass(value, Base):
                cls = value
        """,
        "chosen",
        **SUBCLASS,
    ),
    "folder by prefix": project(
        FROM_REGISTRY,
        init="""
        import importlib, os
        for file in os.listdir(os.path.dirname(__file__)):
            if file.endswith(".py") and not file.startswith("_"):
                importlib.import_module(f"{__name__}.{file[:-3]}")
        """,
        **REGISTERED,
    ),
    "folder by search": project(
        "from kit.loading import load_all\nload_all()\nfrom kit.registry import TRAINERS\ncls = TRAINERS.get(name)",
        **REGISTERED,
    )
    | {
        "kit/loading.py": """
        import glob, importlib
        def load_all():
            for file in glob.glob("kit/**/*.py", recursive=True):
                importlib.import_module(file[:-3].replace("/", "."))
        """
    },
    "__init_subclass__": project(
        "from kit.trainers.chosen_trainer import Base\ncls = Base.known[name]", **SUBCLASS
    ),
    "__subclasses__": project(
        "from kit.trainers.chosen_trainer import Base\ncls = {c.__name__: c for c in Base.__subclasses__()}[name]",
        **SUBCLASS,
    ),
    "fvcore": project(
        "from kit.trainers.chosen_trainer import TRAINERS\ncls = TRAINERS.get(name)",
        imports="from fvcore.common.registry import Registry\nTRAINERS = Registry('trainers')",
        decorator="@TRAINERS.register()",
    ),
    "mmengine": project(
        "from kit.trainers.chosen_trainer import TRAINERS\ncls = lambda: TRAINERS.build(dict(type=name))",
        imports="from mmengine.registry import Registry\nTRAINERS = Registry('trainers')",
        decorator="@TRAINERS.register_module()",
    ),
}  # fmt: skip


def early_uses(audit):
    return [finding for finding in audit.findings if finding.path == "kit/trainers/chosen_trainer.py"]


@pytest.mark.parametrize("way", WAYS)
def test_the_job_reaches_the_class(scanned, way):
    assert early_uses(scanned(WAYS[way], "train.py"))


def test_a_module_that_nothing_imports_registers_nothing(scanned):
    assert not early_uses(scanned(project(FROM_REGISTRY, **REGISTERED)))


def test_of_many_classes_only_the_one_asked_for_is_followed(scanned):
    code = "from kit.trainers import chosen_trainer\ncls = getattr(chosen_trainer, name)"
    assert not early_uses(scanned(project(code, "Other3", others=OTHERS)))


def test_a_class_that_is_not_the_default_comes_with_its_condition(scanned):
    code = "from kit.trainers import chosen_trainer\ncls = getattr(chosen_trainer, name)"
    (finding,) = early_uses(scanned(project(code, "Other", others="class Other: pass")))
    assert "when `--trainer` is `'Chosen'`" in finding.conditions


def test_a_loop_over_plugins_that_the_user_names_imports_no_others(scanned):
    code = "from kit.loading import load_all\nload_all(name)\nfrom kit.registry import TRAINERS\ncls = TRAINERS[name]"
    loading = "import importlib\ndef load_all(names):\n    for name in names:\n        importlib.import_module(name)"
    assert not early_uses(scanned(project(code, **REGISTERED) | {"kit/loading.py": loading}))
