"""The probe skips most full collections, and neither the measurements nor the job may show it."""

import pytest

from tests.dryrun.harness import line_of, run_job, write

CYCLES = """
    import gc
    import torch

    class Cycle:
        def __init__(self):
            self.itself, self.items = self, []

    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    kept = Cycle()
    for step in range(1, 7):
        {work}
        weight.sum().backward()
        optimizer.step()
"""
# A collection while the cycle is alive moves it to the oldest generation.
DIES_OLD = "dead = Cycle(); dead.items.append(torch.ones(250)); gc.collect(1); del dead"
DIES_YOUNG = "Cycle().items.append(torch.ones(250))"
DROPPED_LATE = "kept = Cycle() if step == 5 else kept; kept.items += [torch.ones(250)] if step < 4 else []"


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (DIES_YOUNG, [0] * 6),
        (DIES_OLD, [0] * 6),
        (DROPPED_LATE, [1000, 2000, 3000, 3000, 0, 0]),
        (f"gc.disable(); {DIES_YOUNG}", [1000, 2000, 3000, 4000, 5000, 6000]),
    ],
    ids=["young", "old", "dropped when nothing grows", "collector off"],
)
def test_dead_cycles_count_only_when_the_collector_is_off(tmp_path, work, expected):
    script = write(tmp_path, CYCLES.format(work=work))
    run, recording = run_job(script, steps=6)
    assert run.outcome == "completed", run.error
    line = line_of(script, "torch.ones(250)")
    snapshots = recording.by_rank[0].snapshots
    assert [sum(each.bytes for each in snapshot.lines if each.at.line == line) for snapshot in snapshots] == expected


@pytest.mark.parametrize(
    ("before", "inside", "check"),
    [
        ("gc.set_threshold(900, 8, 7)", "pass", "gc.get_threshold() == (900, 8, 7)"),
        ("pass", "gc.set_threshold(900, 8, 7)", "gc.get_threshold() == (900, 8, 7)"),
        ("usual = gc.get_threshold()", "import peft", "gc.get_threshold() == usual"),
        ("gc.freeze()", "pass", "gc.get_freeze_count() > 1000"),
        ("made_before = []", "pass", "any(each is made_before for each in gc.get_objects())"),
    ],
)
def test_a_heavy_import_leaves_the_collector_as_the_job_set_it(tmp_path, before, inside, check):
    write(tmp_path, f"import gc\n{inside}", "accelerate.py")
    write(tmp_path, "", "peft.py")
    script = write(tmp_path, f"import gc\n{before}\nimport accelerate\nassert {check}")
    run, _ = run_job(script)
    assert run.outcome == "completed", run.error
