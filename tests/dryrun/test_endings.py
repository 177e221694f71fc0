"""However a run ends, it says why and leaves no process."""

import pytest

from auditor.dryrun import supervisor
from auditor.model.errors import UsageError
from auditor.model.units import MIB
from tests.dryrun.harness import line_of, processes_in, run_job, write

# A child that ignores polite signals, and a daemon that leaves its parent and its process group.
STUBBORN = """
    import os, signal, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
        time.sleep(1000)
    os.wait()
    if not os.fork():
        time.sleep(1000)
    print("still here")
"""
ENDLESS = STUBBORN + "    time.sleep(1000)\n"


def test_an_endless_script_is_ended_with_its_daemons(tmp_path):
    seen = []
    run, _ = run_job(
        write(tmp_path, ENDLESS), timeout=4, on_progress=lambda _: seen.append(len(processes_in(tmp_path)))
    )
    assert (run.outcome, run.stopped_by, run.error) == ("timed-out", "timeout", "still here")
    assert run.reason == "The job was ended after 4 s (`--timeout`), before any `torch.optim` step."
    assert seen[-1] == len(run.processes) == 3
    assert not processes_in(tmp_path)


def test_a_crash_shows_the_jobs_own_error(tmp_path):
    script = write(tmp_path, STUBBORN + "    open('missing.csv')\n")
    run, _ = run_job(script)
    assert run.outcome == "crashed"
    assert run.reason == (
        f"The job raised FileNotFoundError at train.py:{line_of(script, 'missing.csv')}: "
        "[Errno 2] No such file or directory: 'missing.csv'. "
        "If this machine lacks the data or the weights, `--stand-ins` makes them up."
    )
    assert run.error.startswith("Traceback") and "probe" not in run.error
    assert not processes_in(tmp_path)


@pytest.mark.parametrize(
    ("source", "reason", "error"),
    [
        ("raise SystemExit('no data folder')", "The job exited with status 1.", "no data folder"),
        ("import os; os.kill(os.getpid(), 9)", "The job was ended by a signal: Killed.", None),
        ("import os; os.killpg(0, 9)", "The job was ended by a signal: Killed.", None),
    ],
)
def test_a_death_without_a_traceback(tmp_path, source, reason, error):
    run, _ = run_job(write(tmp_path, source))
    assert (run.outcome, run.reason, run.error) == ("crashed", reason, error)


@pytest.mark.slow
def test_the_failing_rank_is_named_and_not_its_launcher(tmp_path):
    script = write(
        tmp_path,
        """
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.rand(1))], lr=0.1)
        for step in range(100):
            dist.barrier()
            if step == 2 and dist.get_rank() == 1:
                raise ValueError("bad label")
            dist.barrier()
            optimizer.step()
        """,
    )
    run, recording = run_job(script, "torchrun", devices=2)
    assert (run.outcome, run.steps, recording.ranks) == ("crashed", 2, [0, 1])
    assert run.reason == f"Rank 1 raised ValueError at train.py:{line_of(script, 'bad label')}: bad label"
    assert not processes_in(tmp_path)


def test_a_helper_that_fails_by_design_is_no_crash(tmp_path):
    run, _ = run_job(write(tmp_path, "import subprocess, sys; subprocess.run([sys.executable, '-c', '1 / 0'])"))
    assert (run.outcome, run.steps) == ("completed", 0)
    assert "The job took 0 of the 3 optimizer steps that are needed to tell whether memory grows." in run.notes


def test_too_much_ram_over_the_whole_tree(tmp_path):
    source = "import os, time; os.fork(); os.fork(); block = b'x' * (60 << 20); time.sleep(1000)"
    run, _ = run_job(write(tmp_path, source), max_ram=200 * MIB)
    assert (run.outcome, run.stopped_by) == ("crashed", "ram-cap")
    assert run.reason.startswith("The job was ended for using more than 200 MiB of RAM (`--max-ram`).")
    assert "`audit estimate`" in run.reason
    assert max(process.pss_bytes for process in run.processes) < 200 * MIB < run.total_pss_bytes
    assert not processes_in(tmp_path)


def test_a_rank_that_stops_advancing_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "STRAGGLER_SECONDS", 2)
    script = write(
        tmp_path,
        """
        import os, time
        import torch

        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.rand(1))], lr=0.1)
        optimizer.step()
        if not os.fork():
            optimizer.step()
            optimizer.step()
        time.sleep(1000)
        """,
    )
    run, _ = run_job(script, steps=3)
    assert (run.outcome, run.steps) == ("hung", 1)
    assert not processes_in(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "torch.zeros(1).cuda()",
        "assert torch.cuda.is_available()",
        "device = 1 % torch.cuda.device_count()",
        "import lightning_fabric; lightning_fabric.accelerators.find_usable_cuda_devices(2)",
        "torch.distributed.init_process_group('nccl', rank=0, world_size=1)",
    ],
)
def test_the_lack_of_cuda_is_not_the_users_crash(tmp_path, line):
    run, _ = run_job(write(tmp_path, f"import torch\n{line}\n"), backend="cpu")
    assert (run.outcome, run.reason) == (
        "unsupported",
        "The job needs CUDA at train.py:2, and this run had only the CPU.",
    )


def test_a_job_that_keeps_the_probe_out_is_no_pass(tmp_path):
    run, _ = run_job(write(tmp_path, "print('done')"), command="python -I train.py")
    assert run.outcome == "unsupported"
    assert "redirection" not in run.protection


def test_a_command_that_does_not_exist(tmp_path):
    with pytest.raises(UsageError, match="cannot start `no-such-launcher`: no such file"):
        run_job(write(tmp_path, ""), command="no-such-launcher train.py")


def test_a_flood_of_output_is_cut_to_its_end(tmp_path):
    run, _ = run_job(write(tmp_path, "import os\nfor n in range(200_000): print(n)\nos.write(1, b'\\xff'); exit(4)"))
    assert run.reason == "The job exited with status 4."
    assert run.error.endswith("199999\n\ufffd") and len(run.error) < 1000
