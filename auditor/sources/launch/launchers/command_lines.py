"""Reads the command line of Python or of a launcher: its options, its script and the script's arguments."""

import re
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from auditor.model.launch import Argument, Launch, Launcher, Options
from auditor.sources.configs import read_config
from auditor.sources.configs.tree import Mapping, Scalar, mappings
from auditor.sources.files.reading import absolute, relative_name
from auditor.sources.launch.bash.calls import Call
from auditor.sources.launch.bash.reader import Run
from auditor.sources.launch.bash.text import FORWARDED, Sources, joined
from auditor.sources.launch.launchers.facts import has_one_gpu_each, has_several_nodes, process_count
from auditor.sources.launch.words import UNKNOWN

# Options that take no value, so that the word after them can be the script.
SWITCHES: dict[Launcher, frozenset[str]] = {
    "torchrun": frozenset({"m", "module", "no_python", "run_path", "standalone", "use_env", "virtual_local_rank"}),
    "accelerate": frozenset({
        "m", "module", "no_python", "q", "quiet", "cpu", "debug", "multi_gpu", "fp16", "same_network", "use_deepspeed",
        "use_fsdp", "use_megatron_lm", "use_parallelism_config", "enable_cpu_affinity", "downcast_bf16", "tpu",
        "tpu_cluster", "no_tpu_cluster", "tpu_use_sudo", "dynamo_use_dynamic", "dynamo_use_fullgraph",
        "dynamo_use_regional_compilation", "fp8_use_autocast_during_eval",
    }),
    "deepspeed": frozenset({
        "module", "no_python", "q", "quiet", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid",
        "elastic_training", "bind_cores_to_rank",
    }),
    "fabric": frozenset(),
}  # fmt: skip


_PROGRAMS: dict[tuple[str, ...], Launcher] = {
    ("torchrun",): "torchrun",
    ("torch.distributed.run",): "torchrun",
    ("torch.distributed.launch",): "torchrun",
    ("accelerate", "launch"): "accelerate",
    ("accelerate-launch",): "accelerate",
    ("accelerate.commands.launch",): "accelerate",
    ("accelerate.commands.accelerate_cli", "launch"): "accelerate",
    ("deepspeed",): "deepspeed",
    ("deepspeed.launcher.runner",): "deepspeed",
    ("fabric", "run", "model"): "fabric",
    ("fabric", "run"): "fabric",
    ("lightning", "run", "model"): "fabric",
}
# The launchers' parsers accept these short forms.
_SPELLINGS = {
    "nproc": "nproc_per_node", "nproc_per_nod": "nproc_per_node", "nnode": "nnodes", "config": "config_file",
    "num_process": "num_processes", "num_accelerators": "num_gpus", "i": "include", "e": "exclude", "H": "hostfile",
    "m": "module",
}  # fmt: skip
_CONFIGURED = ("num_processes", "num_machines", "rdzv_backend", "gpu_ids", "use_cpu", "deepspeed_hostfile")


class Found(NamedTuple):
    """A launch whose `script` and `folder` are still as the shell has them."""

    launch: Launch
    # Where the name of the launcher is written, and that of the script.
    named_at: tuple[tuple[str, int], ...]


def read_launch(run: Run, sources: Sources, commands: Container[str] = ()) -> Found | None:
    """`commands` are the names of the project's own."""
    launcher, is_module, call = _program(run.call)
    options: Options = ()
    if launcher != "plain":
        options, call = _options(launcher, call, sources)
        is_module = "module" in dict(options)
    if not call.words:
        return None
    script = call.words[0].chars.rstrip(".,:")  # the end of a sentence
    if launcher == "fabric":
        options, call = _with_later_options(options, call, sources)
    command = script.rpartition("/")[2]
    shell, location = run.shell, run.call.location
    words = [sources.argument(word, place) for word, place in zip(call.words[1:], call.places[1:], strict=True)]
    exported = sorted(name for name in shell.exported if shell.variables.get(name) or name.startswith("SLURM_"))
    launch = Launch(
        launcher,
        script.replace(".", "/") + ".py" if is_module else script,
        location,
        arguments=tuple(_known(word) for word in words if word.text != FORWARDED),
        options=options,
        folder=shell.folder,
        environment=tuple(
            (name, _known(sources.argument(joined(shell.variables.get(name, [])[:1]), location))) for name in exported
        ),
        made_folders=tuple(_known(Argument(folder, location)) for folder in run.made_folders),
        batch=shell.batch,
        starter=shell.starter,
        wrapped=shell.wrapped,
        forwards=any(word.text == FORWARDED for word in words),
        module=script if is_module else None,
        command=command if command in commands and not is_module else None,
        stands_alone=run.call.stands_alone,
    )
    counted = replace(
        launch,
        processes=process_count(launch),
        several_nodes=has_several_nodes(launch),
        one_gpu_each=has_one_gpu_each(launch),
    )
    places = filter(None, map(sources.locate, (*run.call.words[:3], call.words[0])))
    return Found(counted, tuple((place.path, place.line) for place in places))


def with_config(launch: Launch, root: Path) -> Launch:
    """With what the config file of `accelerate launch` adds to its options."""
    named = launch.option("config_file") if launch.launcher == "accelerate" else None
    if named is None or launch.folder is None or UNKNOWN in named.text or launch.option(UNKNOWN):
        return launch
    file = absolute(root / launch.folder / named.text)
    tree = read_config(file, relative_name(file, root))
    configured = tuple(
        (str(key), Argument(str(entry.value.value), entry.value.at))
        for mapping in (mappings(tree) if isinstance(tree, Mapping) else ())
        for key, entry in mapping.effective().items()
        if key in _CONFIGURED and isinstance(entry.value, Scalar) and entry.value.value not in (None, False, "all")
    )
    launch = replace(launch, configured=configured)
    return replace(launch, several_nodes=has_several_nodes(launch))


def _known(word: Argument) -> Argument:
    return replace(word, text=word.text.replace(FORWARDED, UNKNOWN))


def _program(call: Call) -> tuple[Launcher, bool, Call]:
    """The launcher, whether Python runs a module, and the words after those."""
    name, is_module = call.words[0].chars.rpartition("/")[2], False
    if (name.startswith("python") and not name.endswith(".py")) or name.endswith(UNKNOWN):
        call = call.after(1)
        while call.words and (option := call.words[0].chars).startswith("-") and not is_module:
            if option in ("-c", "-"):
                return "plain", False, call.after(len(call.words))
            is_module = option in ("-m", "-um")
            call = call.after(2 if option in ("-W", "-X") else 1)
        name = call.words[0].chars if call.words and is_module else ""
    names = (name, *(word.chars for word in call.words[1:3]))
    for spelling, launcher in _PROGRAMS.items():
        if names[: len(spelling)] == spelling:
            return launcher, False, call.after(len(spelling))
    return "plain", is_module, call


def _options(launcher: Launcher, call: Call, sources: Sources) -> tuple[Options, Call]:
    """The launcher's options, and the words from its script on."""
    options: dict[str, Argument] = {}
    awaiting = None
    for index, (word, place) in enumerate(zip(call.words, call.places, strict=True)):
        if word.chars.startswith("-") and not word.chars[1:].isdigit():
            flag, equals, _ = word.chars.partition("=")
            name = flag.lstrip("-").replace("-", "_")
            takes_value = name and not equals and name not in SWITCHES[launcher]
            name = _SPELLINGS.get(name, name)
            options[name] = _known(sources.argument(word[len(flag) + 1 :], sources.locate(word) or place))
            awaiting = name if takes_value else None
        elif awaiting:
            options[awaiting], awaiting = _known(sources.argument(word, place)), None
        elif not word.chars.strip(UNKNOWN + FORWARDED + "$") and _script_may_follow(call.after(index + 1), options):
            options[UNKNOWN] = _known(sources.argument(word, place))
        else:
            return tuple(options.items()), call.after(index)
    return tuple(options.items()), call.after(len(call.words))


def _script_may_follow(rest: Call, options: dict[str, Argument]) -> bool:
    """Otherwise the unknown word before these is the script itself."""
    return any(word.chars.rstrip(".,:").endswith(".py") or word.chars in ("-m", "--module") for word in rest.words) or (
        "module" in options and bool(rest.words)
    )


def _with_later_options(options: Options, call: Call, sources: Sources) -> tuple[Options, Call]:
    """`fabric run` takes its own options from after the script too."""
    own = re.compile(
        r"--(accelerator|strategy|devices|num[-_]nodes|node[-_]rank|main[-_](?:address|port)|precision)(=|$)"
    )
    kept, index = [0], 1
    while index < len(call.words):
        found = own.match(call.words[index].chars)
        if found and (found[2] or index + 1 < len(call.words)):
            index += not found[2]
            value = call.words[index][found.end() if found[2] else 0 :]
            options += ((found[1].replace("-", "_"), _known(sources.argument(value, call.places[index]))),)
        else:
            kept.append(index)
        index += 1
    return options, Call([call.words[index] for index in kept], [call.places[index] for index in kept])
