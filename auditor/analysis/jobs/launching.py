"""What a job's launch commands say about it."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, Condition
from auditor.analysis.domain.config_variants import InForce
from auditor.analysis.domain.launch_values import TestedInputs, value_in
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Const
from auditor.analysis.interpreter.libraries.configs.launch_outcomes import settled
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.base import Moment
from auditor.analysis.timeline.events.device import DeviceSelected
from auditor.analysis.timeline.events.launch import Documented, Launched
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.model.finding import Location
from auditor.model.launch import Argument, Launch
from auditor.sources.files.reading import read_text
from auditor.sources.launch.bash.saved_form import why_bash_would_fail
from auditor.sources.launch.finding import NAMES_A_LAUNCHER, is_documented, read_shell_script
from auditor.sources.launch.launchers import exports
from auditor.sources.launch.words import UNKNOWN


def begin(m: Machine) -> list[Launch]:
    """Emits what holds before the first line runs, and returns the launches under which a process sees several GPUs."""
    launches = [
        launch
        for launch in m.launches
        if not launch.presumed and (launch.launcher != "plain" or launch.starts_ranks or launch.one_gpu_each)
    ]
    shared = [launch for launch in launches if not launch.one_gpu_each]
    for launch in launches:
        if not shared:
            moment = moment_at(m, launch.location)
            m.emit(DeviceSelected(moment, "the launch command, which shows each process one GPU", isolates=True))
            m.state(ProcessState).isolated = ALWAYS
        elif launch.starts_ranks and not launch.one_gpu_each:
            m.emit(_evidence(m, launch))
    return [launch for launch in shared if launch.launcher != "plain"]


def end(m: Machine) -> None:
    """Emits what can be said only when the script is known."""
    can_distribute = any(isinstance(event, MultiProcess) and not event.circumstantial for event in m.events)
    mentions = cache(partial(_mentions, m))
    for launch in m.launches:
        if launch.presumed and can_distribute:
            m.emit(_evidence(m, launch))
        elif not launch.presumed:
            kind = Documented if is_documented(launch) else Launched
            outcomes = cache(partial(settled, m, launch))
            settles = cache(partial(_under, m, launch, outcomes))
            chosen, picks = _gpus_chosen(m, launch), cache(partial(_picked_by, m, launch, outcomes))
            m.emit(kind(moment_at(m, launch.location), launch, True, True, settles, mentions, chosen, picks))


def read_alone(m: Machine, file: Path) -> bool:
    """Emits what a shell script shows by itself. False if it starts no training."""
    reading = read_shell_script(m.project, file)
    for script, launch in reading.launches:
        m.other_files.update((launch.location.path, *(option.location.path for _, option in launch.options)))
        m.emit(
            Launched(moment_at(m, launch.location), launch, script is not None, False, lambda: ALWAYS, lambda _: False)
        )
    is_relevant = any(script or launch.launcher != "plain" for script, launch in reading.launches)
    if reading.limit and (is_relevant or NAMES_A_LAUNCHER.search(read_text(file))):
        m.limits[reading.limit] = None
    if is_relevant and (flaw := why_bash_would_fail(file)):
        m.limits[flaw] = None
    return is_relevant or bool(m.limits)


def moment_at(m: Machine, at: Location) -> Moment:
    return m.now()._replace(order=0, site=Site.at(at), guard=ALWAYS)


def _under(m: Machine, launch: Launch, outcomes: Callable[[], Condition]) -> Condition:
    """With the variant of the job's config that the command picks."""
    return outcomes() & m.state(InForce).under(launch)


def _picked_by(m: Machine, launch: Launch, outcomes: Callable[[], Condition]) -> Condition:
    """The variant of the job's config, and none of the named choices of an option that the command passes over."""
    picked = m.state(InForce).under(launch)
    for value in m.state(TestedInputs).values:
        for (operator, constant), passes in value.tests.items():
            if operator == "==" and isinstance(constant, str) and not outcomes() & passes:
                picked &= ~passes
    return picked


def _gpus_chosen(m: Machine, launch: Launch) -> Argument | None:
    chosen = m.state(ProcessState).environment.values.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return None
    value = value_in(chosen, launch)
    if isinstance(value, Const) and value.at:
        return Argument(str(value.value), value.at)
    return Argument(UNKNOWN, launch.location)


def _mentions(m: Machine, pattern: str) -> bool:
    files = {module.path for module in m.modules_run()}
    return any(re.search(pattern, read_text(file)) for file in files)


def _evidence(m: Machine, launch: Launch) -> MultiProcess:
    return MultiProcess(
        moment_at(m, launch.location)._replace(guard=LAUNCHED),
        "shows how the scripts of this folder are started as several ranks"
        if launch.presumed
        else "starts the script as several ranks",
        "weak" if launch.presumed else "firm",
        # On one machine, torchrun takes the place of `srun` and `mpirun`.
        "torchrun" if launch.launcher == "plain" else launch.launcher,
        None if launch.presumed else launch.processes,
        circumstantial=True,
        sets_local_rank=exports(launch, "LOCAL_RANK"),
        several_nodes=launch.several_nodes,
    )
