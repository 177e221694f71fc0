"""Reads the config files that no line of Python names."""

import re
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from auditor.analysis.domain.launch_values import may_hide_flags
from auditor.analysis.domain.settings import Settings, from_tree
from auditor.analysis.interpreter.libraries.configs import accelerate, files
from auditor.analysis.interpreter.libraries.configs.choosing import MOST_LAUNCHES, ranks_in
from auditor.analysis.interpreter.libraries.configs.cut_offs import at_most
from auditor.analysis.interpreter.libraries.configs.literals import is_deepspeeds
from auditor.analysis.interpreter.libraries.configs.places import index_of
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import AccelerateConfigured, ConfigFileRead, DeepSpeedConfigured, Ranks
from auditor.frameworks import conventions
from auditor.frameworks.config_keys import DEEPSPEED_CONFIG_FLAGS, DEEPSPEED_KEYS, DEEPSPEED_MARKS
from auditor.model.launch import Argument, Launch
from auditor.sources import configs
from auditor.sources.configs.dialects import has_placeholders
from auditor.sources.configs.here_documents import json_here_documents
from auditor.sources.files.reading import read_text

_DEEPSPEED = re.compile(rf"""(^|[\s{{,"'])({"|".join(DEEPSPEED_MARKS)})["']?\s*:""")
_BATCH = re.compile(r'"train_batch_size"\s*:')
_ENGINE = re.compile(r'"(gradient_clipping|b?fp?16)"\s*:\s*[{\d]|"params"\s*:')
_ENGINE_BLOCKS = (("fp16", "enabled"), ("bf16", "enabled"), ("optimizer", "params"), ("gradient_clipping",))
_ACCELERATE = re.compile(r"""^\s{0,4}"?(compute_environment|distributed_type)"?\s*:\s*["']?[A-Z]""", re.MULTILINE)
_OTHER_TRAINING = re.compile(r"^(trainer|defaults|_target_|seed_everything):|^\s+(_target_|class_path):", re.MULTILINE)

_TRAINING_KEY = re.compile(rf"""[\s_"']({"|".join(conventions.TRAINING_WORDS)})["']?[ \t]*:""", re.IGNORECASE)
# A longer file with such keys is a log.
LONGEST_OTHER_CONFIG = 40_000


def begin(m: Machine) -> None:
    """Those that the job's launch commands give to their launcher."""
    accelerate.read_launches(m)


def end(m: Machine) -> None:
    """The DeepSpeed configs that the commands name, where the scan did not see the script hand them over."""
    read = set(m.other_files)
    is_handed_over = any(isinstance(event, DeepSpeedConfigured) and event.launch for event in m.events)
    for setup in () if is_handed_over else m.state(accelerate.Setups).each:
        if setup.launch and setup.backend == "DEEPSPEED":
            with accelerate.running(m, setup.launch.location):
                accelerate.apply(m, setup, "unknown", Reader(m, setup.launch), Settings(setup.at))
    for launch in at_most(m, MOST_LAUNCHES, m.launches, m.main.shown):
        words = [replace(word, text=part) for word in launch.arguments for part in word.text.split("=", 1)]
        for flag, value in pairwise(words):
            path = files.locate(m, value.text, launch) if value.text.endswith(".json") else None
            if path and m.project.relative(path) not in read and _is_for_deepspeed(m, flag, path):
                with accelerate.running(m, launch.location):
                    _judge_as_launched(m, path, launch, value)


def _is_for_deepspeed(m: Machine, flag: Argument, path: Path) -> bool:
    if flag.text in DEEPSPEED_CONFIG_FLAGS:
        return True
    is_marked = _DEEPSPEED.search(text := read_text(path)) or _BATCH.search(text)
    tree = configs.read_config(path, m.project.relative(path), "hjson") if is_marked else None
    return isinstance(tree, configs.Mapping) and _is_mostly_deepspeeds(tree)


def _judge_as_launched(m: Machine, path: Path, launch: Launch, named: Argument) -> None:
    tree = _load_for_any_reader(m, path, "json")
    if isinstance(tree, configs.Mapping):
        settings = from_tree(tree)
        settings.rewritten = frozenset(index_of(m).rewritten)
        is_split = any(conventions.MODEL_PARALLEL_FLAG.match(word.text) for word in launch.arguments)
        ranks = Ranks() if is_split or may_hide_flags(launch) else ranks_in(launch)
        m.emit(DeepSpeedConfigured(m.now(), "unknown", settings, Settings(settings.at), launch, ranks, named.location))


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
        m.emit(ConfigFileRead(accelerate.moment_at(m, tree.at), name, "json", None, tree))
        _judge_alone(m, tree, "json")
    return bool(trees)


def read_alone(m: Machine, file: Path) -> bool:
    """One that no job uses. False if it does not look like a training config."""
    text, syntax, name = read_text(file), configs.syntax_of(file), m.project.relative(file)
    if not _looks_like_a_config(text, syntax):
        return False
    documents = _stream_in(file, name) if syntax == "yaml" else []
    with files.trying(m):
        m.other_files.update([name] if documents else [])
        for tree in documents if documents else (_load_for_any_reader(m, file, syntax),):
            if isinstance(tree, configs.Mapping):
                _judge_alone(m, tree, syntax)
    return name in m.other_files


def _stream_in(file: Path, name: str) -> list[configs.Node]:
    """The documents of a file that has several. With no known reader, that is no fault."""
    content = configs.read_config(file, name, "yaml")
    if not isinstance(content, configs.Malformed) or content.kind != "several-documents":
        return []
    documents = configs.parse_yaml(read_text(file), name)
    return [] if isinstance(documents, configs.Malformed) else list(documents)


def _load_for_any_reader(m: Machine, file: Path, syntax: configs.Syntax) -> configs.Node | None:
    """A template is passed over. What only DeepSpeed can parse is read as it would."""
    text, name = read_text(file), m.project.relative(file)
    content = configs.read_config(file, name, syntax)
    is_broken = isinstance(content, configs.Malformed) and not content.refused and content.meant is None
    if is_broken and (conventions.TEMPLATE_FILE_WORD in file.name.lower() or has_placeholders(text, syntax)):
        return None
    tree = files.load(m, file, syntax, None)
    lenient = configs.read_config(file, name, "hjson") if tree is None and syntax == "json" else None
    return lenient if isinstance(lenient, configs.Mapping) else tree


def _judge_alone(m: Machine, tree: configs.Mapping, syntax: configs.Syntax) -> None:
    settings = from_tree(tree)
    moment, nothing = accelerate.moment_at(m, settings.at), Settings(settings.at)
    if tree.entry("compute_environment") or (tree.entry("distributed_type") and tree.entry("num_processes")):
        m.emit(AccelerateConfigured(moment, settings))
        setup = accelerate.setup_from(settings, None)
        if setup and setup.backend == "DEEPSPEED":
            with accelerate.running(m, setup.at):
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
