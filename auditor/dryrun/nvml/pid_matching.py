"""Finds a job's processes in the driver's lists, whose PIDs may be those of the host around a container."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from auditor.dryrun.nvml.ownership import Footprint, heaviest
from auditor.dryrun.nvml.probe_records import InsideView


def process_of(listed_id: int) -> int:
    """In a container some drivers list one of a process's threads in its place."""
    try:
        status = Path(f"/proc/{listed_id}/status").read_bytes()
    except OSError:
        return listed_id
    group = re.search(rb"^Tgid:\s*(\d+)", status, re.MULTILINE)
    return int(group[1]) if group else listed_id


def match_pids(
    listed: Mapping[int, Footprint], views: Mapping[int, InsideView], ranks: Collection[int]
) -> dict[int, int]:
    """The listed PID of each of the job's processes that can be identified. `views` has all of those processes."""
    # With strangers on the job's GPUs and ranks missing from them, an equal number is likely a coincidence.
    foreign_numbers = any(pid not in views for pid in listed) and any(pid not in listed for pid in ranks)
    matches = {} if foreign_numbers else {pid: pid for pid in views if pid in listed}
    unmatched = {pid: view for pid, view in views.items() if pid not in matches and view.openings}
    spare = {pid: held for pid, held in listed.items() if pid not in matches}
    candidates = {pid: _look_alikes(view, spare) for pid, view in unmatched.items()}
    for pid, alike in candidates.items():
        if len(alike) == 1 and sum(alike[0] in others for others in candidates.values()) == 1:
            matches[pid] = alike[0]
    return matches


def _look_alikes(view: InsideView, listed: Mapping[int, Footprint]) -> list[int]:
    """The listed processes that are on exactly the GPUs on which this one knows that it has contexts."""
    alike = [pid for pid, held in listed.items() if set(held) == set(view.openings)]
    return [pid for pid in alike if heaviest(listed[pid]) == view.selected] if len(alike) > 1 else alike
