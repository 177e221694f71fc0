"""What a job's launch commands say about it before its first line runs."""

from pathlib import Path

from auditor.analysis.conditions import ALWAYS, LAUNCHED
from auditor.analysis.events import DeviceSelected, Moment, MultiProcess, Site
from auditor.analysis.interpreter.machine import Machine
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources.launchers import exports
from auditor.sources.python import ir


def begin(m: Machine) -> list[Launch]:
    """Emits that, and returns the launches under which a process sees several GPUs."""
    launches = [one for one in m.launches if one.launcher != "plain" or one.starts_ranks or one.one_gpu_each]
    shared = [launch for launch in launches if not launch.one_gpu_each]
    for launch in launches:
        moment = moment_at(m, launch.location)
        if not shared:
            m.emit(DeviceSelected(moment, "the launch command, which shows each process one GPU", isolates=True))
            m.isolated = ALWAYS
        elif launch.starts_ranks and not launch.one_gpu_each:
            m.emit(_evidence(moment._replace(guard=LAUNCHED), launch))
    return [launch for launch in shared if launch.launcher != "plain" and not launch.presumed]


def moment_at(m: Machine, at: Location) -> Moment:
    return m.now()._replace(site=Site(at.path, ir.Opaque((at.line, at.column, at.end_line, at.end_column))))


def _evidence(moment: Moment, launch: Launch) -> MultiProcess:
    return MultiProcess(
        moment,
        "shows how the scripts of this folder are started as several ranks"
        if launch.presumed
        else "starts the script as several ranks",
        "weak" if launch.presumed else "firm",
        # On one machine, torchrun takes the place of `srun` and `mpirun`.
        "torchrun" if launch.launcher == "plain" else launch.launcher,
        launch.processes,
        circumstantial=True,
        sets_local_rank=exports(launch, "LOCAL_RANK"),
        several_nodes=launch.several_nodes,
    )


def read_alone(m: Machine, file: Path) -> bool:
    """Emits what a shell script shows by itself. False if it starts no training."""
    return False
