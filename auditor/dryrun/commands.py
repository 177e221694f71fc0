"""The command line that starts a job."""

import json
import os
import re
import shlex
from itertools import dropwhile
from pathlib import Path

from auditor.dryrun.plan import Plan
from auditor.dryrun.programs import program_folder
from auditor.dryrun.tasks import stand_in_processes
from auditor.model.errors import UsageError
from auditor.probe.file_names import native
from auditor.probe.shared_names import LOOPBACK
from auditor.sources.files.reading import is_file
from auditor.sources.python.console_scripts import console_scripts
from auditor.sources.python.packages import import_folder, module_file, top_package

_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*\w+=|^\s*(cd|exec|source|\.)\s")


def command_for(plan: Plan, port: int, scratch: Path) -> list[str]:
    arguments = list(plan.request.arguments)
    if (text := plan.request.command) is not None:
        if _NEEDS_SHELL.search(text):
            return ["sh", "-c", f"{text.rstrip()} {shlex.join(arguments)}".rstrip()]
        return [*words_of(text), *arguments]
    module = _module_of(plan)
    target = (
        [_script_of(plan, scratch)]
        if module is None
        else ["--module" if plan.launcher == "deepspeed" else "-m", module]
    )
    if plan.backend == "estimate" and plan.launcher != "accelerate":
        # The one rank needs no launcher, only what that would have passed it.
        target = target if module is None else ["-m", module]
        passed = ["--local_rank=0"] if plan.launcher == "deepspeed" and not _omits_local_rank(plan) else []
        return [plan.interpreter.executable, *target, *passed, *arguments]
    return [plan.interpreter.executable, *_launcher_arguments(plan, port, scratch), *target, *arguments]


def import_folders(plan: Plan) -> list[str]:
    """What a module needs on `PYTHONPATH`, in case its project is not installed."""
    file = plan.root / native(plan.job.path)
    if plan.request.command is None:
        modules = [_module_of(plan)]
    else:
        modules = [
            name for name in _modules_in(plan.request.command) if module_file(name, [plan.cwd, plan.root]) == file
        ]
    return [str(folder) for name in modules if name and (folder := import_folder(name, file)) != plan.cwd]


def package_parent(plan: Plan) -> Path | None:
    """The last place to look for the package that a script is in. A command that is followed gets no such help."""
    if plan.recipe or plan.request.command is not None:
        return None
    package = top_package(plan.root / native(plan.job.path))
    return package.parent if package else None


def _module_of(plan: Plan) -> str | None:
    if _own_command(plan):
        return None
    return (plan.recipe.module if plan.recipe else None) or plan.job.module


def _script_of(plan: Plan, scratch: Path) -> str:
    if command := _own_command(plan):
        return str(program_folder(scratch) / command)
    script = os.path.relpath(plan.root / native(plan.job.path), plan.cwd)
    return f"./{script}" if script.startswith("-") else script


def _own_command(plan: Plan) -> str | None:
    """The project's command through which the job is started."""
    if plan.recipe:
        return plan.recipe.launch.command
    if plan.job.is_script:
        return None
    declared = console_scripts(plan.root)
    if len({declared[name] for name in plan.job.commands}) > 1:
        raise UsageError(
            f"{plan.job.path} has several commands; name one with `--command`: {', '.join(plan.job.commands)}"
        )
    return plan.job.commands[0]


def _omits_local_rank(plan: Plan) -> bool:
    return bool(plan.recipe and plan.recipe.launch.option("no_local_rank"))


def words_of(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read `--command`: {str(error).lower()}") from None
    if not words:
        raise UsageError("`--command` is empty")
    return words


def script_in(command: str, cwd: Path, root: Path) -> Path | None:
    """The first Python file that a command names, by path or as a module."""
    modules = _modules_in(command)
    for word in words_of(command):
        path = module_file(word, [cwd, root]) if word in modules else cwd / word.rstrip(";")
        if path and path.suffix == ".py" and is_file(path):
            return path
    return None


def _modules_in(command: str) -> list[str]:
    """A launcher's other options may stand between its `-m` and the module."""
    after = dropwhile(lambda word: word not in ("-m", "-um", "--module"), words_of(command))
    return [word for word in after if re.fullmatch(r"[A-Za-z_][\w.-]*", word)]


def _launcher_arguments(plan: Plan, port: int, scratch: Path) -> list[str]:
    """Launchers run as modules, so that they are the interpreter's own."""
    match plan.launcher:
        case "torchrun" | "fabric":
            return _torchrun(plan.ranks, port)
        case "deepspeed":
            # With `--num_gpus` it would take the machine's first GPUs, and not the chosen ones.
            count = [f"--num_gpus={plan.ranks}"] if plan.backend == "cpu" or plan.plays_nodes else []
            # The default host file would send the job to a cluster.
            return ["-m", "deepspeed.launcher.runner", "--hostfile=", *count, f"--master_port={port}"]
        case "accelerate":
            config = f"--config_file={_accelerate_config(plan, port, scratch)}"
            return [
                "-m",
                "accelerate.commands.launch",
                config,
                *(plan.recipe.accelerate_options if plan.recipe else ()),
            ]
        case _:
            return _torchrun(copies, port) if (copies := stand_in_processes(plan)) else []


def _torchrun(processes: int, port: int) -> list[str]:
    rendezvous = [f"--master_addr={LOOPBACK}", f"--master_port={port}"]
    return ["-m", "torch.distributed.run", f"--nproc_per_node={processes}", *rendezvous]


def _accelerate_config(plan: Plan, port: int, scratch: Path) -> Path:
    """The user's default configuration may name other machines, or a cloud."""
    ranks = plan.devices * plan.played_nodes
    config = {
        "compute_environment": "LOCAL_MACHINE",
        # On the CPU too: for `MULTI_CPU` it leaves the starting of ranks to MPI.
        "distributed_type": "MULTI_GPU" if ranks > 1 else "NO",
        "num_processes": ranks,
        "num_machines": 1,
        "main_process_ip": LOOPBACK,
        "main_process_port": port,
        "use_cpu": ranks == 1 and plan.backend == "cpu",
        "debug": False,
        **(plan.recipe.accelerate_config if plan.recipe else {}),
    }
    path = scratch / "accelerate.json"
    path.write_text(json.dumps(config), encoding="utf-8")
    return path
