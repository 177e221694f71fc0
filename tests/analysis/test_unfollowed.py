"""What code that was not followed is taken to be able to do, and what it is not."""

from textwrap import dedent

import pytest

from auditor.analysis.jobs.interpreting import analyse_job, room_to_analyse
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.language import Stored
from auditor.analysis.timeline.events.models import Backward
from auditor.sources.project import Project
from auditor.sources.python.store import ModuleStore
from auditor.sources.settings import Settings
from auditor.sources.versions.resolving import resolve_versions

START = """
import logging, os, pickle, numpy, torch, tqdm, wandb
import torch.distributed as dist
lost = pickle.load(open("object.pkl", "rb"))
"""


@pytest.fixture(scope="module")
def store():
    with ModuleStore(None) as store:
        yield store


@pytest.fixture
def timeline(tmp_path, store):
    def read(source):
        script = tmp_path / "train.py"
        script.write_text(START + dedent(source))
        return analyse_job(
            Project(tmp_path, Settings()), store, script, resolve_versions(tmp_path, script), []
        ).timeline

    with room_to_analyse():
        yield read


def names(found):
    return [one.name for one in found]


@pytest.mark.parametrize(
    ("statement", "effect"),
    [
        ("torch.cuda.set_device(0)", "selects-device"),
        ("from accelerate import Accelerator; Accelerator()", "selects-device"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = '1'", "selects-device"),
        ("dist.all_reduce(thing)", "collective"),
        ("dist.new_group([0])", "collective"),
        ("thing.wait_for_everyone()", "collective"),
        ("thing.sampler.set_epoch(1)", "sets-epoch"),
        ("thing.sum().backward()", "backward"),
        ("torch.utils.data.DistributedSampler(thing)", "splits-data"),
        ("return dist.get_rank() == 0", "reads-rank"),
    ],
)
def test_a_lost_receiver_may_do_what_a_method_of_that_name_does_and_no_more(timeline, statement, effect):
    job = timeline(f"""
        def helper(thing):
            {statement}
        class Runner:
            def go(self, thing):
                self.inner(thing)
            def inner(self, thing):
                helper(thing)
            def other(self):
                print("nothing")
        lost.other()
        lost.go(1)
    """)
    assert names(unfollowed_that_may(job, effect)) == ["go"]
    assert not unfollowed_that_may(job, "collective" if effect == "backward" else "backward")


def test_unrelated_calls_may_do_nothing(timeline):
    job = timeline("""
        class Runner:
            def update(self, model, step):
                torch.cuda.set_device(0)
            def info(self, text):
                dist.barrier()
        def unused():
            torch.cuda.set_device(0)
        logging.getLogger("run").info("start")
        numpy.zeros(3).reshape(1, 3)
        tqdm.tqdm(total=3).update(1)
        lost.update()
        lost.unheard_of()
    """)
    assert not unfollowed_that_may(job, "selects-device")
    assert not unfollowed_that_may(job, "collective")


def test_only_what_comes_earlier_or_lies_inside_counts(timeline):
    job = timeline("""
        class Runner:
            def early(self): dist.barrier()
            def inside(self): dist.barrier()
            def late(self): dist.barrier()
        lost.early()
        for batch in lost:
            batch.backward()
            lost.inside()
        lost.late()
    """)
    step = job.of(Backward)[0]
    assert names(unfollowed_that_may(job, "collective", before=step)) == ["early"]
    assert set(names(unfollowed_that_may(job, "collective", within=step.context.nearest("loop")))) == {"inside"}


def test_a_method_that_no_job_calls_counts_only_if_a_framework_may_call_it(timeline):
    job = timeline("""
        import some_trainer
        class Plain(torch.nn.Module):
            def unused(self): dist.barrier()
        class Hooked(some_trainer.Hook):
            def after_epoch(self): self.sampler.set_epoch(1)
        class NeverBuilt(some_trainer.Hook):
            def before_run(self): dist.barrier()
        Plain(), Hooked()
    """)
    assert names(unfollowed_that_may(job, "sets-epoch")) == ["after_epoch"]
    assert not unfollowed_that_may(job, "collective")


@pytest.mark.parametrize(
    ("body", "may"),
    [("self.kept = []", True), ("self.kept.clear()", True), ("self.other.clear()", False), ("kept = []", False)],
)
def test_emptying_is_told_by_the_attribute(timeline, body, may):
    job = timeline(f"""
        class Log:
            def __init__(self):
                self.kept = []
            def flush(self):
                {body}
        log = Log()
        for batch in lost:
            log.kept.append(batch)
    """)
    assert names(unfollowed_that_may(job, "empties", on=job.of(Stored)[0].container)) == ["flush"] * may


def test_a_function_that_is_given_to_a_library_counts(timeline):
    job = timeline("""
        def trial():
            dist.barrier()
        wandb.agent("sweep", function=trial)
        wandb.log({"loss": 1.0})
    """)
    assert names(unfollowed_that_may(job, "collective")) == ["wandb.agent"]


def test_an_unknown_library_can_change_only_what_it_is_given(timeline):
    job = timeline("""
        import unheard_of
        given, kept = [], []
        for batch in lost:
            given.append(batch)
            kept.append(batch)
            unheard_of.flush({"items": given})
    """)
    given, kept = (event.container for event in job.of(Stored)[:2])
    assert set(names(unfollowed_that_may(job, "empties", on=given))) == {"unheard_of.flush"}
    assert not unfollowed_that_may(job, "empties", on=kept)
    assert not unfollowed_that_may(job, "backward")


@pytest.mark.parametrize(("result", "reported"), [("dist.get_rank() == 0", False), ("True", True)])
def test_the_result_of_a_lost_method_may_pick_a_rank_only_if_the_method_reads_it(scanned, result, reported):
    audit = scanned(f"""
        import pickle, torch
        import torch.distributed as dist
        class Backend:
            def leads(self):
                return {result}
        dist.init_process_group("gloo")
        backend = pickle.load(open("backend.pkl", "rb"))
        if backend.leads():
            torch.save(torch.nn.Linear(1, 1).state_dict(), "model.pt")
    """)
    assert any(finding.severity == "warning" for finding in audit.findings) == reported
