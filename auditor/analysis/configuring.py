"""Reads the config files that no line of Python names."""

import re
from pathlib import Path

from auditor.analysis import config_files
from auditor.analysis.configs import accelerate
from auditor.analysis.configs.literals import is_deepspeeds
from auditor.analysis.configs.reading import Reader
from auditor.analysis.configs.settings import Settings, from_tree
from auditor.analysis.configs.uses import AccelerateConfigured, DeepSpeedConfigured
from auditor.analysis.interpreter.machine import Machine
from auditor.frameworks.config_keys import DEEPSPEED_KEYS, DEEPSPEED_MARKS, TRAINING_WORDS
from auditor.sources import configs
from auditor.sources.configs.dialects import has_placeholders
from auditor.sources.configs.here_documents import json_here_documents
from auditor.sources.files import read_text

_DEEPSPEED = re.compile(rf"""(^|[\s{{,"'])({"|".join(DEEPSPEED_MARKS)})["']?\s*:""")
_BATCH = re.compile(r'"train_batch_size"\s*:')
_ENGINE = re.compile(r'"(gradient_clipping|b?fp?16)"\s*:\s*[{\d]|"params"\s*:')
_ENGINE_BLOCKS = (("fp16", "enabled"), ("bf16", "enabled"), ("optimizer", "params"), ("gradient_clipping",))
_ACCELERATE = re.compile(r"""^\s{0,4}"?(compute_environment|distributed_type)"?\s*:\s*["']?[A-Z]""", re.MULTILINE)
_OTHER_TRAINING = re.compile(r"^(trainer|defaults|_target_|seed_everything):|^\s+(_target_|class_path):", re.MULTILINE)

_TRAINING_KEY = re.compile(rf"""[\s_"']({"|".join(TRAINING_WORDS)})["']?[ \t]*:""", re.IGNORECASE)
# A longer file with such keys is a log.
LONGEST_OTHER_CONFIG = 40_000


def begin(m: Machine) -> None:
    """Those that the job's launch commands give to their launcher."""
    accelerate.read_launches(m)


def may_be_config(file: Path) -> bool:
    """A cheap test of the text, which every file passes that `read_alone` would take."""
    return _looks_like_a_config(read_text(file), configs.syntax_of(file))


def _looks_like_a_config(text: str, syntax: configs.Syntax) -> bool:
    if len(text) <= LONGEST_OTHER_CONFIG and len(set(_TRAINING_KEY.findall(text))) > 1 and not _is_a_list(text):
        return True
    if syntax == "yaml":
        return any(marks.search(text) for marks in (_ACCELERATE, _DEEPSPEED, _OTHER_TRAINING))
    return bool(_DEEPSPEED.search(text) or _ACCELERATE.search(text) or (_BATCH.search(text) and _ENGINE.search(text)))


def _is_a_list(text: str) -> bool:
    """Of results, or of records with one on each line."""
    return bool(re.match(r"\s*\[|\{.*\}[ \t]*\n\s*\{", text))


def read_here_documents(m: Machine, script: Path) -> bool:
    """The DeepSpeed configs that a shell script writes. False if it has none."""
    text, name = read_text(script), m.project.relative(script)
    trees = list(json_here_documents(text, name)) if _DEEPSPEED.search(text) else []
    for tree in trees:
        m.emit(config_files.ConfigFileRead(accelerate.moment_at(m, tree.at), name, "json", "", tree))
        _judge_alone(m, tree, "json")
    return bool(trees)


def read_alone(m: Machine, file: Path) -> bool:
    """One that no job uses. False if it does not look like a training config."""
    text, syntax, name = read_text(file), configs.syntax_of(file), m.project.relative(file)
    if not _looks_like_a_config(text, syntax):
        return False
    content = configs.read_config(file, name, syntax)
    if isinstance(content, configs.Malformed) and not content.refused:
        is_stream = syntax == "yaml" and not isinstance(configs.parse_yaml(text, name), configs.Malformed)
        if is_stream or "template" in file.name.lower() or has_placeholders(text, syntax):
            return False
    tree = config_files.load(m, file, syntax, "")
    if tree is None and syntax == "json":
        tree = _as_deepspeed_reads(file, name)
    if isinstance(tree, configs.Mapping):
        _judge_alone(m, tree, syntax)
    return True


def _as_deepspeed_reads(file: Path, name: str) -> configs.Mapping | None:
    content = configs.read_config(file, name, "hjson")
    return content if isinstance(content, configs.Mapping) else None


def _judge_alone(m: Machine, tree: configs.Mapping, syntax: configs.Syntax) -> None:
    settings = from_tree(tree)
    moment, nothing = accelerate.moment_at(m, settings.at), Settings(settings.at)
    if tree.entry("compute_environment") or (tree.entry("distributed_type") and tree.entry("num_processes")):
        m.emit(AccelerateConfigured(moment, settings))
        setup = accelerate.setup_from(settings, None)
        if setup and setup.backend == "DEEPSPEED":
            m.site = moment.site
            accelerate.apply(m, setup, "unknown", Reader(m, None), nothing)
    elif syntax == "json" and _is_mostly_deepspeeds(tree):
        m.emit(DeepSpeedConfigured(moment, "unknown", settings, nothing))
    else:
        for inner in configs.mappings(tree):
            if inner.entry("zero_optimization") and is_deepspeeds(set(map(str, inner.effective()))):
                m.emit(DeepSpeedConfigured(moment, "unknown", from_tree(inner), nothing))


def _is_mostly_deepspeeds(tree: configs.Mapping) -> bool:
    """Other frameworks' files borrow a few of the names."""
    names = set(tree.effective())
    is_marked = not names.isdisjoint(DEEPSPEED_MARKS) or (
        "train_batch_size" in names and any(tree.entry(*keys) for keys in _ENGINE_BLOCKS)
    )
    return is_marked and 3 * len(names & {*DEEPSPEED_KEYS[()], *DEEPSPEED_MARKS}) >= len(names)
