"""Real two-rank jobs under `audit dryrun --backend nvml`, with the stand-in library listing their PIDs."""

import json
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from tests.nvml.machine import HOST_PID, MIB, run_audit

JOBS = Path(__file__).with_name("jobs")
CORRECT = {0: [(0, 6543)], 1: [(1, 6547)]}
STRAYING = {0: [(0, 6543)], 1: [(0, 799), (1, 6547)]}


@pytest.fixture
def dry_run(machine, tmp_path):
    """Runs a job while each of its ranks is listed with the (GPU, MiB) pairs that `holdings` gives it."""
    project = tmp_path / "project"
    project.mkdir()
    torch.save(torch.nn.Linear(32, 1).state_dict(), project / "checkpoint.pt")
    machine.with_cards(2)
    environment = {
        **machine.environment,
        "STAND_IN_UUIDS": ",".join(card.uuid for card in machine.cards),
        "PYTHONPATH": str(JOBS / "site-packages"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }

    def list_ranks(holdings, pid_offset, pids, done):
        while not done.wait(0.05):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    variables = process.environ()
                    ours = variables.get("STAND_IN_MACHINE") == environment["STAND_IN_MACHINE"]
                    if ours and "RANK" in variables and (rank := int(variables["RANK"])) not in pids:
                        pids[rank] = process.pid
                        machine.hold(*((gpu, process.pid + pid_offset, mib) for gpu, mib in holdings[rank]))

    def run(script, holdings, *more, pid_offset=0):
        shutil.copy(JOBS / script, project)
        pids, done = {}, threading.Event()
        lister = threading.Thread(target=list_ranks, args=(holdings, pid_offset, pids, done))
        lister.start()
        try:
            options = ["--backend", "nvml", "--devices", 2, "--format", "json", *more]
            return run_audit("dryrun", script, *options, environment=environment, cwd=project), pids
        finally:
            done.set()
            lister.join()

    return run


def completed(done):
    assert done.stdout, done.stderr
    audit = json.loads(done.stdout)
    assert (audit["run"]["backend"], audit["run"]["outcome"]) == ("nvml", "completed"), audit["run"]["error"]
    return audit


def grid(audit):
    return {
        process["pid"]: [(use["index"], use["own"], use["driver_bytes"] // MIB) for use in process["devices"]]
        for process in audit["run"]["processes"]
        if process["devices"]
    }


def test_rank_1_on_gpu_0_confirms_the_scans_finding(dry_run):
    done, pids = dry_run("resume.py", STRAYING)
    audit = completed(done)
    (finding,) = audit["findings"]
    assert (finding["rule"], finding["origin"], finding["verdict"]) == (
        "load-without-map-location",
        "scan",
        "confirmed",
    )
    assert [finding["evidence"][0][key] for key in ("rank", "device", "bytes")] == [1, 0, 799 * MIB]
    assert grid(audit) == {pids[0]: [(0, True, 6543)], pids[1]: [(0, False, 799), (1, True, 6547)]}
    assert done.returncode == 1


@pytest.mark.slow
def test_each_node_gets_its_share_of_the_gpus(dry_run):
    done, pids = dry_run("resume.py", CORRECT, "--nodes", 2)
    audit = completed(done)
    assert grid(audit) == {pids[0]: [(0, True, 6543)], pids[1]: [(1, True, 6547)]}
    assert [(gpu["index"], gpu["node"]) for gpu in audit["run"]["gpus"]] == [(0, 0), (1, 1)]
    assert [finding["verdict"] for finding in audit["findings"]] == ["not-exercised"]


@pytest.mark.slow
def test_rank_1_on_its_own_gpu_only_does_not_reproduce_it(dry_run):
    done, pids = dry_run("resume.py", CORRECT)
    audit = completed(done)
    (finding,) = audit["findings"]
    assert (finding["rule"], finding["verdict"]) == ("load-without-map-location", "not-reproduced")
    assert grid(audit) == {pids[0]: [(0, True, 6543)], pids[1]: [(1, True, 6547)]}


@pytest.mark.slow
def test_a_librarys_thread_is_traced_from_inside_a_container(dry_run):
    done, pids = dry_run("library_thread.py", STRAYING, pid_offset=HOST_PID)
    audit = completed(done)
    (finding,) = audit["findings"]
    assert (finding["rule"], finding["origin"], finding["path"]) == ("stray-context", "run", "library_thread.py")
    line = (JOBS / finding["path"]).read_text().splitlines()[finding["line"] - 1]
    assert line[finding["column"] - 1 : finding["end_column"] - 1] == "for batch in stand_in_loader.batches():"
    assert "on thread `loader`" in finding["evidence"][0]["text"]
    assert grid(audit)[pids[1]] == [(0, False, 799), (1, True, 6547)]


def test_a_gpu_that_someone_is_using_is_not_taken(machine, dry_run):
    machine.hold((1, HOST_PID, 9000))
    done, pids = dry_run("resume.py", CORRECT)
    assert (done.returncode != 0, pids) == (True, {})
    assert f"GPU 1 is in use by PID {HOST_PID}" in done.stdout + done.stderr
