"""What a job's launch commands say about it before its first line runs."""

from pathlib import Path

from auditor.analysis.conditions import ALWAYS, LAUNCHED
from auditor.analysis.events import DeviceSelected, MultiProcess, Site
from auditor.analysis.interpreter.machine import Machine
from auditor.model.launch import Launch
from auditor.sources.python import ir


def begin(m: Machine) -> list[Launch]:
    """Emits that, and returns the launches under which a process sees several GPUs."""
    launches = m.launches
    shared = [launch for launch in launches if not launch.one_gpu_each]
    for launch in launches:
        at = launch.location
        moment = m.now()._replace(site=Site(at.path, ir.Opaque((at.line, at.column, at.end_line, at.end_column))))
        if not shared:
            m.emit(DeviceSelected(moment, "the launch command, which shows each process one GPU", isolates=True))
            m.isolated = ALWAYS
        elif launch.processes != 1 and not launch.one_gpu_each:
            moment, reason = moment._replace(guard=LAUNCHED), "starts the script as several ranks"
            m.emit(
                MultiProcess(
                    moment,
                    reason,
                    "firm",
                    launch.launcher,
                    launch.processes,
                    circumstantial=True,
                    sets_local_rank=True,
                    several_nodes=launch.several_nodes,
                )
            )
    return shared


def read_alone(m: Machine, file: Path) -> bool:
    """Emits what a shell script shows by itself. False if it starts no training."""
    return False
