"""What makes a config's faults one finding, and what makes them count."""

from auditor.pipeline import scan

CONFIG = """{
  "train_micro_batch_size_per_gpu": 4,
  "bf16": {
    "enabled": true,
    "loss_scale": 0,
    "hysteresis": 2,
    "check_grad_overflw": true
  }
}
"""
TRAIN = """
import argparse, deepspeed

parser = argparse.ArgumentParser()
parser.add_argument("--engine")
deepspeed.initialize(model=model, config=parser.parse_args().engine)
"""


def test_keys_that_one_edit_mends_are_one_finding_under_all_launches(write):
    commands = "".join(f"deepspeed --num_gpus {count} train.py --engine ds.json\n" for count in (2, 4))
    root = write({"ds.json": CONFIG, "train.py": TRAIN, "run.sh": commands})

    findings = scan([root], root=root, jobs=1).findings

    assert [(one.line, [other.line for other in one.repeats]) for one in findings] == [(5, [6]), (7, [])]


def test_a_cached_note_becomes_a_warning_once_a_document_names_the_config(write, cache):
    def severities(readme):
        root = write({"ds.json": CONFIG, "README.md": readme})
        return {finding.severity for finding in scan([root], root=root, jobs=1).findings}

    assert [severities("Nothing yet."), severities("Pass `ds.json` to the trainer.")] == [{"note"}, {"warning"}]


def test_a_job_says_when_some_of_its_commands_were_left_out(write):
    def left_out(count):
        commands = "".join(f"deepspeed train.py --engine {number}.json\n" for number in range(count))
        root = write({"train.py": TRAIN, "run.sh": commands})
        [job] = scan([root], root=root, jobs=1).jobs
        return len(job.unfollowed) + job.unfollowed_harmless

    assert left_out(40) == 0 < left_out(41)
