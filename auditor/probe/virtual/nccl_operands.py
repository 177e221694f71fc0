"""What NCCL demands of a collective's tensors, and gloo does not: that they are on a GPU, each rank on its own."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..collectives.schemas import meaning_of
from ..tracing.operators import Arguments, Keywords, Runner
from .driver import Driver
from .marks import known_device, tensors_in, thread
from .nccl import uses_nccl, uses_only_nccl
from .rejections import is_autograds_own, job_lines

# The groups, by name, and the GPUs from which this process has used each.
_communicators: set[tuple[str, int]] = set()


def install(driver: Driver) -> None:
    driver.probe.operators.add(partial(_watch, driver))


def _watch(driver: Driver, proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    meaning = meaning_of(operator)
    # A barrier's tensor is torch's own, and with a target the collective is one that `gloo_gaps` has made up.
    if meaning and "barrier" not in meaning.operation and not thread.target:
        with driver.probe.journal.attempt("check a collective's devices"):
            named = dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
            group = named.get("process_group", named.get("group_name"))
            if not isinstance(group, dist.ProcessGroup):
                group = c10d._resolve_process_group(group) if isinstance(group, str) else dist.ProcessGroup.unbox(group)
            check_collective(driver, meaning.operation, group, args)
    return proceed(operator, args, kwargs)


def check_collective(driver: Driver, name: str, group: Any, operands: Iterable[Any]) -> None:
    if not uses_nccl(group) or is_autograds_own(driver.probe):
        return
    group = group or c10d.GroupMember.WORLD
    for device in set(filter(None, map(known_device, tensors_in(operands)))):
        if device.type == "cuda":
            _note_communicator(driver, name, group.group_name, driver.visible[device.index])
        elif uses_only_nccl(group):
            driver.rejections.report("nccl", f"`{name}` was given a tensor on the CPU, which NCCL cannot send")


def _note_communicator(driver: Driver, name: str, group: str, gpu: int) -> None:
    # With more ranks than the run presents GPUs, it is the run that makes them share.
    if (group, gpu) not in _communicators and dist.get_world_size() <= driver.probe.orders.ranks:
        _communicators.add((group, gpu))
        driver.probe.saw("NcclCommunicator", job_lines(driver.probe), call=name, group=group, gpu=gpu)
