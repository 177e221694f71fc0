"""Finds the launcher commands in a text, and reads from each its script and its number of processes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from auditor.model.job import Launcher
from auditor.sources.shell import UNKNOWN, Word, words_from

_GAP = r"(?:[ \t]|\\[ \t]*\n)++"
_LAUNCHER = re.compile(
    rf"""(?<![\w.-])(?:
        (?P<torchrun>torchrun|-m{_GAP}torch\.distributed\.(?:launch|run))
      | (?P<accelerate>accelerate(?:{_GAP}|-)launch|-m{_GAP}accelerate\.commands\.launch)
      | (?P<deepspeed>(?:-m{_GAP})?deepspeed(?:\.launcher\.runner)?)
    )(?=[ \t\\])""",
    re.X,
)
_NAMES = ("torchrun", "torch.distributed.", "accelerate", "deepspeed")
_LAUNCHERS: tuple[Launcher, ...] = ("torchrun", "accelerate", "deepspeed")
_INTERPRETER = re.compile(r"python[\d.]*(?: +-u)? +$")
_VISIBLE_DEVICES = re.compile(r"CUDA_VISIBLE_DEVICES=[\"']?(\d+(?:,\d+)*)[\"']?\s[^;&|`]*$")
_PLAIN_PYTHON = re.compile(rf"(?<![\w.-])python[\d.]*(?:{_GAP}-u)?{_GAP}([\w./-]+\.py)\b")
_ONE_GPU_PER_TASK = re.compile(r"--gpus-per-task[= ](?:\w+:)?1\b|--gpu-bind[= ](?:single|per_task):1\b")
_GPU_FROM_VARIABLE = re.compile(r"CUDA_VISIBLE_DEVICES=\"?\$")
_LONGEST_LEAD = 1000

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
}  # fmt: skip


class Command(NamedTuple):
    launcher: Launcher
    # A path as written, which may hold UNKNOWN. A module's dots have become slashes.
    script: str
    is_module: bool
    processes: int | None
    start: int
    end: int
    # What precedes the command on its line.
    lead: str
    one_gpu_each: bool = False
    several_nodes: bool = False


def commands_in(text: str) -> Iterator[Command]:
    yield from _launcher_commands(text)
    yield from _commands_with_one_gpu_each(text)


def _commands_with_one_gpu_each(text: str) -> Iterator[Command]:
    """Plain `python script.py`, under SLURM with one GPU for each task or with a GPU picked by a variable."""
    per_task = _ONE_GPU_PER_TASK.search(text)
    if not per_task and "CUDA_VISIBLE_DEVICES" not in text:
        return
    for found in _PLAIN_PYTHON.finditer(text):
        lead = _lead(text, found.start())
        if (per_task and "srun" in lead) or _GPU_FROM_VARIABLE.search(lead):
            yield Command("plain", found[1], False, None, found.start(), found.end(), lead, one_gpu_each=True)


def _lead(text: str, start: int) -> str:
    return text[max(0, start - _LONGEST_LEAD) : start].replace("\\\n", "  ").rpartition("\n")[2]


def _launcher_commands(text: str) -> Iterator[Command]:
    if not any(name in text for name in _NAMES):
        return
    for found in _LAUNCHER.finditer(text):
        launcher = next(name for name in _LAUNCHERS if found[name])
        lead = _lead(text, found.start())
        # In `python run.py --strategy deepspeed`, it is the value of another program's option.
        if found[0] == "deepspeed" and re.search(r"\.py\s[^;&|`]*--?[\w-]+[\s=]+$", lead):
            continue
        words = words_from(text, found.end())
        options, script = _split(launcher, words)
        if script is None:
            continue
        is_module = "m" in options or "module" in options
        if is_module:
            script = script.replace(".", "/") + ".py"
        elif not script.endswith(".py"):
            continue
        interpreter = _INTERPRETER.search(lead) if found[0].startswith("-m") else None
        start = found.start() - len(interpreter[0] if interpreter else "")
        processes, several_nodes = _processes(launcher, options, lead), _asks_for_nodes(options)
        yield Command(launcher, script, is_module, processes, start, words[-1].end, lead, several_nodes=several_nodes)


def _split(launcher: Launcher, words: list[Word]) -> tuple[dict[str, str], str | None]:
    """The launcher's options, and the word after them. A variable that may hold more options is the option UNKNOWN."""
    options: dict[str, str] = {}
    awaiting = None
    for word, _ in words:
        if word.startswith("-") and not word[1:].isdigit():
            name, equals, value = word.lstrip("-").partition("=")
            name = name.replace("-", "_")
            options[name] = value
            awaiting = name if name and not equals and name not in SWITCHES[launcher] else None
        elif awaiting:
            options[awaiting], awaiting = word, None
        elif not word.strip(UNKNOWN + "$"):
            options[UNKNOWN] = ""
        else:
            return options, word.rstrip(".,:")  # the end of a sentence
    return options, None


def _processes(launcher: Launcher, options: dict[str, str], lead: str) -> int | None:
    if launcher == "accelerate":
        if "num_processes" in options:
            return _count(options["num_processes"])
        one_node = not options.keys() & {"num_machines", "config_file", UNKNOWN}
        return _visible_devices(lead) if one_node else None
    if launcher == "torchrun":
        per_node = _count(options.get("nproc_per_node") or options.get("nproc", ""))
        nodes = _count(options.get("nnodes") or options.get("nnode") or ("" if UNKNOWN in options else "1"))
    elif include := options.get("include") or options.get("i"):
        slots = [re.fullmatch(r"[^:]+:(\d+(?:,\d+)*)", node) for node in include.split("@")]
        return sum(found[1].count(",") + 1 for found in slots if found) if all(slots) else None
    else:
        written = options.get("num_gpus") or options.get("num_accelerators")
        per_node = _count(written) if written else _visible_devices(lead)
        nodes = _count(options.get("num_nodes") or ("" if options.keys() & {"hostfile", "H", UNKNOWN} else "1"))
    return per_node * nodes if per_node and nodes else None


def _asks_for_nodes(options: dict[str, str]) -> bool:
    """A count that comes from a variable is there to be raised."""
    counts = [options[name] for name in ("nnodes", "nnode", "num_machines", "num_nodes") if name in options]
    return any(count not in ("1", "1:1") for count in counts) if counts else bool(options.get("hostfile"))


def _count(written: str) -> int | None:
    return int(written) if re.fullmatch(r"[1-9][0-9]{0,6}", written) else None


def _visible_devices(lead: str) -> int | None:
    found = _VISIBLE_DEVICES.search(lead)
    return found[1].count(",") + 1 if found else None
