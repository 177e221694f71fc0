"""Starts a job: its command, the probe's orders, its environment and its protection."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from auditor.dryrun.commands import command_for
from auditor.dryrun.environment import environment_for
from auditor.dryrun.orders import Course, write_orders
from auditor.dryrun.plan import Plan
from auditor.dryrun.protection.destinations import host_and_port
from auditor.dryrun.protection.policy import Policy
from auditor.dryrun.protection.variables import bundles_in, protective_variables
from auditor.dryrun.running import RunningJob
from auditor.dryrun.scratch import Scratch
from auditor.model.errors import UsageError
from auditor.model.finding import Location
from auditor.probe.file_names import portable
from auditor.probe.protection.overlay import Overlay


def start_job(plan: Plan, course: Course, scratch: Scratch, watch: Sequence[Location], port: int) -> RunningJob:
    _check_hosts(plan.request.allow_network)
    writable = [folder.resolve() for folder in (scratch.path, *(plan.cwd / each for each in plan.request.writable))]
    with scratch.preparing():
        scratch.begin_journals()
        _make_folders(plan, scratch, writable)
        command = command_for(plan, port, scratch.path)
        orders = write_orders(plan, course, watch, port, scratch, writable)
        environment = environment_for(plan, port, orders) | protective_variables(scratch.path)
    mps = [str(plan.cwd / folder / "control")] if (folder := plan.environ.get("CUDA_MPS_PIPE_DIRECTORY")) else []
    policy = Policy(
        scratch=portable(scratch.path),
        shadow=portable(scratch.shadow),
        writable=list(map(portable, writable)),
        hosts=list(map(portable, (*plan.request.allow_network, *mps))),
        rendezvous=port,
        bundles=[portable(plan.cwd / each) for each in bundles_in(plan.environ)],
        gpus=bool(plan.gpus),
    )
    return RunningJob(command, cwd=plan.cwd, environment=environment, lifeline=scratch.lifeline, policy=policy)


def _make_folders(plan: Plan, scratch: Scratch, writable: list[Path]) -> None:
    """Those of a launch script's `mkdir`, since that script does not run."""
    shadow = Overlay(str(scratch.shadow), map(str, writable))
    for folder in plan.recipe.made_folders if plan.recipe else ():
        # The job's own error names a folder that could not be made.
        with suppress(OSError):
            if not shadow.exists(path := os.path.realpath(folder)):
                (shadow.plant_folder if shadow.is_guarded(path) else os.makedirs)(path)


def _check_hosts(hosts: Sequence[str]) -> None:
    for host in hosts:
        try:
            if not host.startswith("/"):
                host_and_port(host)
        except ValueError:
            choices = "a host, with or without a port, or the full path of a Unix socket"
            raise UsageError(f"`--allow-network` takes {choices}, not `{host}`") from None
