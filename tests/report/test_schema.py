"""The published JSON Schema, against real audits and damaged ones."""

import json
import sys
from functools import reduce
from operator import getitem

import pytest
from jsonschema import Draft202012Validator

from auditor.pipeline import dryrun, estimate, json_schema, render, scan
from auditor.pipeline.gpu_listing import gpus
from tests.compatibility.test_format_1 import COMMANDS, saved
from tests.report import samples
from tests.tools import CHECKOUT

PUBLISHED = json.loads((CHECKOUT / "docs/audit.schema.json").read_bytes())
LEAK = CHECKOUT / "tests/docs/sample/one_gpu.py"
MISSING = object()


def errors_in(document):
    return [f"{error.json_path}: {error.message}" for error in Draft202012Validator(PUBLISHED).iter_errors(document)]


def written(audit):
    return json.loads(render(audit, "json"))


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(PUBLISHED)
    assert json.loads(json.dumps(json_schema())) == PUBLISHED, "run `make docs`"


def test_what_a_scan_and_a_listing_of_gpus_write_is_valid():
    incident = CHECKOUT / "fixtures/incidents/5-loader-thread"
    for audit in (scan([incident / "bad"], root=incident / "bad", jobs=1), gpus(incident / "nvidia-smi.txt")):
        assert audit.findings
        assert errors_in(written(audit)) == []


@pytest.mark.parametrize("run", [dryrun, estimate])
def test_what_a_run_writes_is_valid(run):
    audit = run(LEAK, root=LEAK.parent, gpu="t4", python=sys.executable)
    assert (audit.command, audit.run.outcome) == (run.__name__, "completed")
    assert errors_in(written(audit)) == []


@pytest.mark.parametrize("build", samples.ALL.values(), ids=samples.ALL)
def test_every_sample_is_valid(build):
    assert errors_in(written(build())) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_an_audit_of_the_first_release_is_valid_and_so_is_one_with_more_fields(command):
    def extended(value, key=""):
        if isinstance(value, dict):
            is_map = key in ("rules", "notebooks", "versions", "by_kind")
            return {name: extended(item, name) for name, item in value.items()} | ({} if is_map else {"later": 1})
        return [extended(item) for item in value] if isinstance(value, list) else value

    assert errors_in(saved(command)) == []
    assert errors_in(extended(saved(command))) == []


@pytest.mark.parametrize(
    ("command", "place", "value"),
    [
        ("scan", ["schema"], 2),
        ("scan", ["schema"], MISSING),
        ("scan", ["findings"], MISSING),
        ("scan", ["run"], MISSING),
        ("scan", ["files", "scanned"], "4"),
        ("scan", ["findings", 0, "severity"], "fatal"),
        ("scan", ["findings", 0, "line"], 0),
        ("scan", ["findings", 0, "fingerprint"], MISSING),
        ("scan", ["findings", 0, "related", 0, "message"], None),
        ("dryrun", ["findings", 0, "verdict"], "passed"),
        ("dryrun", ["run", "outcome"], "fine"),
        ("dryrun", ["run", "processes", 1, "pss_bytes"], MISSING),
        ("estimate", ["estimates", 0, "context_bytes"], [1]),
        ("estimate", ["estimates", 0, "peak", "allocated_bytes"], "1 GiB"),
        ("gpus", ["run", "processes", 0, "devices", 0, "own"], "yes"),
    ],
)
def test_a_damaged_audit_is_not(command, place, value):
    document = saved(command)
    holder = reduce(getitem, place[:-1], document)
    del holder[place[-1]]
    if value is not MISSING:
        holder[place[-1]] = value
    assert errors_in(document)
