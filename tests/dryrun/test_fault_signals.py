"""The auditor is interrupted or killed, or a rank is."""

import os
import signal
import sys

import psutil
import pytest

from auditor.dryrun.interrupts import catching_interrupts
from tests.dryrun.faults import STUBBORN
from tests.dryrun.harness import wait_until

slow = pytest.mark.slow
KILLED = (3, "crashed", "Rank 1 was ended by a signal: Killed.")
RANKS = """
import torch
import torch.distributed as dist

def train(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.rand(1))], lr=0.1)
    for step in range(100):
        if {in_step}:
            dist.barrier()
        if (step, rank) == (2, 1):
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.step()

if __name__ == "__main__":
    {start}
"""
OWN_RANK = "train(int(os.environ['RANK']))"
LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        if (index, self.global_rank) == (1, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

lightning.Trainer(accelerator="cpu", devices=2).fit(Model(), torch.utils.data.DataLoader(torch.ones(99, 1)))
"""
STEPS = """
import torch
optimizer = torch.optim.SGD([torch.zeros(1)])
"""


def child_of(auditor, word):
    [child] = [each for each in psutil.Process(auditor.pid).children() if word in " ".join(each.cmdline())]
    return child


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.kill, signal.SIGHUP),
        pytest.param(os.kill, signal.SIGINT, marks=slow),
        pytest.param(os.killpg, signal.SIGTERM, marks=slow),
        pytest.param(os.killpg, signal.SIGHUP, marks=slow),
    ],
)
def test_an_interrupted_auditor_ends_a_stubborn_job_and_reports(site_with, send, number):
    site = site_with(STUBBORN)
    auditor = site.start()
    site.wait_for_jobs()
    send(auditor.pid, number)
    result = site.finish(auditor)
    assert result.ending == (3, "timed-out", "The run was interrupted.")
    assert result.run["stopped_by"] == "interrupt"
    site.assert_no_trace("audit.html")


@pytest.mark.parametrize(
    ("send", "command"),
    [(os.kill, "dryrun"), (os.killpg, "estimate"), pytest.param(os.killpg, "dryrun", marks=slow)],
)
def test_a_killed_auditor_leaves_nothing(site_with, send, command):
    site = site_with("os.mkdir(os.environ['TMPDIR'] + '/locked', 0)" + STUBBORN)
    auditor = site.start(command=command)
    site.wait_for_jobs()
    assert len(site.processes()) >= 5
    send(auditor.pid, signal.SIGKILL)
    result = site.finish(auditor)
    assert (result.status, result.stdout, result.stderr) == (-signal.SIGKILL, "", "")
    wait_until(lambda: not site.leftovers())
    site.assert_no_trace()


@slow
def test_an_auditor_killed_in_a_later_start_leaves_no_earlier_folder(site_with):
    # The first start ends with its short epoch, and its folder is kept for the second pass.
    site = site_with(
        STEPS + "for batch in torch.utils.data.DataLoader(range(99)):\n"
        "    if batch == 3:\n"
        "        open(os.environ['TMPDIR'] + '/ready', 'w').close()\n"
        "        time.sleep(1000)\n"
        "    optimizer.step()\n"
        "torch.save(1, 'last.pt')\n"
    )
    auditor = site.start("--resume")
    site.wait_for_jobs()
    assert len(list(site.temporary.iterdir())) == 2
    auditor.kill()
    assert site.finish(auditor).status == -signal.SIGKILL
    wait_until(lambda: not site.leftovers())
    site.assert_no_trace()


def test_a_scheduler_terminates_every_process_and_then_kills_the_auditor(site_with):
    site = site_with(STUBBORN)
    auditor = site.start()
    site.wait_for_jobs()
    # Stopped, so that the clean-up cannot be its own.
    auditor.send_signal(signal.SIGSTOP)
    for process in site.processes():
        process.terminate()
    auditor.kill()
    assert site.finish(auditor).status == -signal.SIGKILL
    wait_until(lambda: not site.leftovers())
    site.assert_no_trace()


@slow
def test_a_killed_guardian_is_stood_in_for(site_with):
    site = site_with("open(os.environ['TMPDIR'] + '/ready', 'w').close(); time.sleep(1000)")
    auditor = site.start()
    site.wait_for_jobs()
    child_of(auditor, "guardian").kill()
    assert site.finish(auditor).ending == (3, "crashed", "The job was ended by a signal: Killed.")
    site.assert_no_trace("audit.html")


@slow
def test_without_auditor_and_guardian_a_rank_ends_after_its_steps(site_with):
    site = site_with(
        STEPS + "ready = os.environ['TMPDIR'] + '/ready'\n"
        "open(ready, 'w').close()\n"
        "while os.path.exists(ready): time.sleep(0.1)\n"
        "while True: optimizer.step()\n"
    )
    auditor = site.start()
    site.wait_for_jobs()
    auditor.send_signal(signal.SIGSTOP)
    child_of(auditor, "guardian").kill()
    auditor.kill()
    assert site.finish(auditor).status == -signal.SIGKILL
    wait_until(lambda: not site.leftovers())
    site.assert_no_trace()


def test_a_job_that_ignores_sigterm_is_ended_at_the_timeout(site_with):
    site = site_with(STUBBORN)
    reason = "The job was ended after 1.5 s (`--timeout`), before any `torch.optim` step."
    assert site.audit("--timeout", "1.5").ending == (3, "timed-out", reason)
    site.assert_no_trace("audit.html")


def test_a_signal_between_two_starts_reaches_the_second():
    before = signal.getsignal(signal.SIGTERM)
    with catching_interrupts():
        with catching_interrupts():
            signal.raise_signal(signal.SIGTERM)
        with catching_interrupts() as second:
            assert second == [signal.SIGTERM]
    with catching_interrupts() as next_run:
        assert next_run == []
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize(
    ("source", "launcher"),
    [
        # The other rank has all its steps by then, and never notices.
        (RANKS.format(in_step=False, start=OWN_RANK), "torchrun"),
        pytest.param(RANKS.format(in_step=True, start=OWN_RANK), "torchrun", marks=slow),
        pytest.param(
            RANKS.format(in_step=True, start="torch.multiprocessing.spawn(train, nprocs=2)"), "spawn", marks=slow
        ),
        pytest.param(LIGHTNING, "lightning", marks=slow),
    ],
    ids=["unnoticed", "in-a-collective", "spawn", "lightning"],
)
def test_a_killed_rank_is_named(site_with, source, launcher):
    site = site_with(source)
    result = site.audit("--devices", "2", "--whole-epochs")
    assert (result.ending, result.run["launcher"], result.audit["findings"]) == (KILLED, launcher, [])
    site.assert_no_trace("audit.html")


@slow
def test_a_killed_rank_whose_status_a_shell_swallows(site_with):
    site = site_with(RANKS.format(in_step=False, start=OWN_RANK))
    result = site.audit("--command", "RANK=0 python train.py & RANK=1 python train.py & wait")
    reason = "Rank 1 ended without an error or an exit of its own, as a killed process does."
    assert result.ending == (3, "crashed", reason)
    site.assert_no_trace("audit.html")


@pytest.mark.parametrize(
    ("status", "ending"),
    [(7, (3, "crashed", "Rank 1 exited with status 7.")), (0, (0, "completed", None))],
)
def test_the_ranks_that_a_launcher_dismisses_are_not_blamed(site_with, status, ending):
    site = site_with(
        f"""
import subprocess
ready = os.environ["TMPDIR"] + "/ready"
if os.environ.get("LOCAL_RANK") == "0":
    open(ready, "w").close()
    time.sleep(1000)
elif "LOCAL_RANK" in os.environ:
    while not os.path.exists(ready):
        time.sleep(0.01)
    sys.exit({status})
server, trainer = [
    subprocess.Popen([sys.executable, __file__], env=dict(os.environ, LOCAL_RANK=rank, WORLD_SIZE="2")) for rank in "01"
]
trainer.wait()
server.terminate()
server.wait()
sys.exit(trainer.returncode)
"""
    )
    assert site.audit("--command", f"{sys.executable} train.py").ending == ending
    site.assert_no_trace("audit.html")
