"""What a dry run takes from the project's own launch command, and what it must leave out."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from auditor.model.finding import Location
from auditor.model.launch import Argument, Launch
from auditor.sources.configs import read_config
from auditor.sources.configs.tree import Mapping as ConfigMapping
from auditor.sources.configs.tree import plain
from auditor.sources.files.reading import absolute, relative_name
from auditor.sources.launch.launchers import per_node_option
from auditor.sources.launch.slurm import request_of
from auditor.sources.launch.words import UNKNOWN

# What `srun` and `mpirun` tell each task of itself.
_OF_A_TASK = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
# They describe the cluster's machines, or decide where a run may write.
_OF_THE_MACHINE = re.compile(
    r"(?:CUDA|NCCL|GLOO|MASTER|LD|SLURM|XDG|CONDA|AUDIT|OMP|MKL|FI|UCX)_.*|.*CACHE.*|(?:HF_|TORCH_|PYTHON)?HOME"
    r"|PATH|VIRTUAL_ENV|TMPDIR"
)
# What Accelerate is told about the training itself, as options and as keys of its config.
_ACCELERATE_OPTIONS = re.compile(
    r"mixed_precision|use_deepspeed|use_fsdp|fsdp_\w+|zero\w+|offload_\w+_device|deepspeed_config_file|gradient_\w+"
)
_ACCELERATE_KEYS = ("mixed_precision", "deepspeed_config", "fsdp_config")
_COUNTS = re.compile(r"--(?:nproc[-_]per[-_]node|num[-_]processes|num[-_]gpus|(?:trainer\.)?devices)")
_OF_OTHER_NODES = re.compile(r"deepspeed_(?:hostfile|multinode_launcher|\w+clusion_filter)")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    launch: Launch
    folder: Path
    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # What the shell script would have made for it.
    made_folders: Sequence[Path] = ()
    # Where the script is run with `-m`.
    module: str | None = None
    # The number of processes on one node.
    devices: int | None = None
    accelerate_options: Sequence[str] = ()
    accelerate_config: Mapping[str, object] = field(default_factory=dict)
    # Where the words, variables and settings that the run takes over are written.
    taken: Sequence[Location] = ()
    notes: Sequence[str] = ()


def recipe_of(launch: Launch, root: Path, cwd: Path) -> Recipe:
    folder = cwd if launch.folder is None else absolute(root / launch.folder)
    arguments, left_out = _known_arguments(launch.arguments, in_tasks=launch.starter is not None)
    environment = dict(_environment(launch, left_out))
    words = (*launch.arguments, *(value for _, value in (*launch.options, *launch.environment)))
    taken = [launch.location, *(word.location for word in words if UNKNOWN not in word.text)]
    config = _accelerate_config(launch, root, folder, left_out, taken)
    options = list(_accelerate_options(launch, left_out))
    place = f"{launch.location.path}:{launch.location.line}"
    notes = [f"The launcher and arguments were taken from the command at {place}. Its shell script was not run."]
    if left_out:
        notes.append(f"Left out, since the value cannot be known without running it: {', '.join(left_out)}.")
    if launch.folder is None:
        notes.append("The folder that this command runs in is not known, so the current one was used.")
    elif folder != cwd:
        notes.append(f"As that command would, it ran in the folder `{os.path.relpath(folder, cwd)}`.")
    if launch.starter or launch.several_nodes:
        notes.append("It ran on one machine, with the variables that its launcher would set for a job of this size.")
    return Recipe(
        launch=launch,
        folder=folder,
        arguments=arguments,
        environment=environment,
        made_folders=[folder / made.text for made in launch.made_folders if not {UNKNOWN, "\0"} & set(made.text)],
        module=None if launch.folder is None else launch.module,
        devices=ranks_per_node(launch),
        accelerate_options=options,
        accelerate_config=config,
        taken=taken,
        notes=notes,
    )


def ranks_per_node(launch: Launch) -> int | None:
    if launch.launcher != "plain":
        each = per_node_option(launch)
    elif launch.starter:
        each = request_of(launch).tasks_per_node
    else:
        each = _count_passed_on(launch.arguments) if launch.command else None
    return each.count if each and not (launch.several_nodes and each.count == 1) else None


def _count_passed_on(words: Sequence[Argument]) -> Argument | None:
    """A project's command takes the options of the launcher that it starts."""
    for word, following in zip(words, (*words[1:], None), strict=False):
        flag, equals, value = word.text.partition("=")
        if _COUNTS.fullmatch(flag):
            return replace(word, text=value) if equals else following
    return None


def _known_arguments(words: Sequence[Argument], *, in_tasks: bool) -> tuple[list[str], list[str]]:
    """A flag goes together with its unknown value."""
    kept: list[str] = []
    left_out = []
    for before, word in zip((None, *words), words, strict=False):
        if UNKNOWN not in (text := _for_each_task(word) if in_tasks else word.text):
            kept.append(text)
        elif "=" in word.text.partition(UNKNOWN)[0]:
            left_out.append(f"`{word.text.partition('=')[0]}`")
        elif before and re.fullmatch(r"--?[A-Za-z][\w.-]*", before.text):
            left_out.append(f"`{kept.pop()}`")
        else:
            at = word.location
            left_out.append(f"`${word.variable}`" if word.variable else f"the word at {at.path}:{at.line}")
    return kept, left_out


def _for_each_task(word: Argument) -> str:
    """A word that ends in a task's own number names the variable, which the probe fills in."""
    if word.variable in _OF_A_TASK and not word.expanded_once:
        return re.sub(f"{UNKNOWN}$", f"${{{word.variable}}}", word.text)
    return word.text


def _environment(launch: Launch, left_out: list[str]) -> Iterator[tuple[str, str]]:
    for name, value in launch.environment:
        if name == "PYTHONPATH":
            yield name, os.pathsep.join(entry for entry in value.text.split(":") if UNKNOWN not in entry)
        elif _OF_THE_MACHINE.fullmatch(name) or not name.isidentifier() or "\0" in value.text:
            continue
        elif UNKNOWN in value.text:
            left_out.append(f"`${name}`")
        else:
            yield name, value.text
    # `fabric run` hands its options to the script in variables.
    for name in ("accelerator", "strategy", "precision") if launch.launcher == "fabric" else ():
        if (option := launch.option(name)) and UNKNOWN in option.text:
            left_out.append(f"`--{name}`")
        elif option:
            yield f"LT_{name.upper()}", option.text


def _accelerate_options(launch: Launch, left_out: list[str]) -> Iterator[str]:
    for name, value in launch.options if launch.launcher == "accelerate" else ():
        if _ACCELERATE_OPTIONS.fullmatch(name) and UNKNOWN in value.text:
            left_out.append(f"`--{name}`")
        elif _ACCELERATE_OPTIONS.fullmatch(name):
            yield f"--{name}={value.text}" if value.text else f"--{name}"


def _accelerate_config(
    launch: Launch, root: Path, folder: Path, left_out: list[str], taken: list[Location]
) -> dict[str, object]:
    """Without what it says about machines."""
    named = launch.option("config_file") if launch.launcher == "accelerate" else None
    if named is None:
        return {}
    tree = read_config(folder / named.text, relative_name(absolute(folder / named.text), root))
    written = plain(tree) if isinstance(tree, ConfigMapping) else None
    if not isinstance(tree, ConfigMapping) or not isinstance(written, dict):
        left_out.append("`--config_file`" if UNKNOWN in named.text else f"the unreadable config {named.text}")
        return {}
    config = {key: written[key] for key in _ACCELERATE_KEYS if written.get(key)}
    if isinstance(deepspeed := config.get("deepspeed_config"), dict):
        config["deepspeed_config"] = {key: deepspeed[key] for key in deepspeed if not _OF_OTHER_NODES.match(str(key))}
    if written.get("distributed_type") in ("DEEPSPEED", "FSDP"):
        config["distributed_type"] = written["distributed_type"]
    for entry in (entry for key, entry in tree.effective().items() if key in config):
        taken.append(replace(entry.key.at, end_line=entry.value.at.end_line))
    return config
