"""Which of a project's named jobs are meant, and their options: the caller's, else the job's, else the project's."""

import os
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from auditor.dryrun.host_memory import default_cap
from auditor.model.errors import UsageError
from auditor.model.units import parse_size
from auditor.sources.files.reading import is_folder
from auditor.sources.project import find_root
from auditor.sources.settings import Settings, load_settings
from auditor.sources.settings.jobs import JOB_NAME, NamedJob
from auditor.sources.settings.tables import hint

# The arguments of `dryrun` or `estimate` that were given, by name.
Options = dict[str, Any]


def given(**options: object) -> Options:
    return {name: value for name, value in options.items() if value is not None}


def choose_jobs(
    script: Path | str | None, names: Sequence[str], *, command: str | None, root: Path | None
) -> list[NamedJob]:
    """Those named, or all if nothing is. Empty if a script is meant. Only a string `script` can be a job's name."""
    if script is not None and names:
        raise UsageError(f"`--job` says what to run, so `{script}` cannot be given too")
    may_be_named = command is None if script is None else isinstance(script, str) and JOB_NAME.fullmatch(script)
    if not (names or may_be_named):
        return []
    root = find_root([], root)
    jobs = {job.name: job for job in load_settings(root).jobs}
    if script is not None:
        if script not in jobs and (not jobs or os.path.lexists(script)):
            return []
        names = [str(script)]
    for name in names:
        if name not in jobs:
            advice = hint(name, jobs, "jobs") if jobs else "name one in `[tool.audit.jobs.NAME]`"
            raise UsageError(f"the settings in {root} have no job `{name}`; {advice}")
    return [jobs[name] for name in dict.fromkeys(names or jobs)]


def choose_job(
    script: Path | str | None, name: str | None, *, command: str | None, root: Path | None
) -> NamedJob | None:
    jobs = choose_jobs(script, [] if name is None else [name], command=command, root=root)
    if len(jobs) > 1:
        raise UsageError(f"an estimate is of one job; name one of {', '.join(job.name for job in jobs)}")
    return jobs[0] if jobs else None


@contextmanager
def entered(job: NamedJob, root: Path, options: Options) -> Iterator[Options]:
    """Changes to the job's folder, and gives its options with the caller's over them."""
    merged = _over(job, options)
    try:
        if not is_folder(root / job.folder):
            raise UsageError(f"there is no folder `{job.folder}`")
        with chdir(root / job.folder):
            yield merged
    except UsageError as error:
        raise UsageError(f"the job `{job.name}` was not run: {error}") from None


def _over(job: NamedJob, options: Options) -> Options:
    own = given(**asdict(job))
    del own["name"], own["folder"]
    if job.script:
        own["script"] = Path(job.script)
    if job.max_ram:
        # A setting may lower the cap. Only the caller may put the machine at risk.
        own["max_ram"] = min(parse_size(job.max_ram) or 0, default_cap())
    if options.get("backend") in ("nvml", "cpu"):
        own.pop("gpu", None)
    if options.get("resume") is False:
        own.pop("resume_args", None)
    if "gpu" in options:
        own.pop("backend", None)
    joined = {
        "arguments": [*own.pop("args", ()), *options["arguments"]],
        "follow_launch": job.args is None and options["follow_launch"],
    }
    return own | options | joined | _from_anywhere(options) | stand_ins_of(options, job)


def _from_anywhere(options: Options) -> Options:
    """The caller's paths start at the caller's folder."""
    python = options.get("python", "")
    is_relative = os.sep in python and not python.startswith("~")
    return given(
        python=str(Path(python).absolute()) if is_relative else None,
        writable=[Path(folder).absolute() for folder in options["writable"]],
    )


def stand_ins_of(options: Options, settings: Settings | NamedJob) -> Options:
    """A sample turns stand-ins on, unless they are turned off by something that ranks above it."""
    if options.get("stand_ins") is False:
        if options.get("sample"):
            raise UsageError("`--sample` is a stand-in, so it cannot be combined with `--no-stand-ins`")
        return {"stand_ins": False}
    sample = options.get("sample") or settings.sample
    return given(stand_ins=True if sample or options.get("stand_ins") else settings.stand_ins, sample=sample)
