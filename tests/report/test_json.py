"""The JSON document. Other programs are written against it, so the contract is spelled out again here."""

import json
from typing import Literal, NotRequired, TypedDict

import msgspec
import pytest

from auditor.model.audit import Audit
from auditor.report import html, text
from auditor.report.json import render
from tests.report import samples


class Skipped(TypedDict):
    path: str
    reason: str


class Files(TypedDict):
    scanned: int
    skipped: list[Skipped]


class Related(TypedDict):
    path: str
    line: int
    end_line: int
    message: str


class Evidence(TypedDict):
    text: str
    rank: NotRequired[int]
    device: NotRequired[int]
    bytes: NotRequired[int]
    bytes_per_step: NotRequired[int]


class Finding(TypedDict):
    rule: str
    severity: Literal["error", "warning", "note"]
    confidence: Literal["high", "medium", "low"]
    message: str
    fingerprint: str
    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    related: list[Related]
    origin: Literal["scan", "run"]
    verdict: Literal["confirmed", "not-reproduced", "not-exercised"] | None
    evidence: list[Evidence]


class Device(TypedDict):
    index: int
    own: bool
    peak_allocated_bytes: int | None
    driver_bytes: int | None


class Process(TypedDict):
    pid: int
    role: Literal["launcher", "rank", "worker", "other"]
    rank: int | None
    pss_bytes: int | None
    devices: list[Device]


class Run(TypedDict):
    backend: Literal["nvml", "virtual", "cpu", "estimate"]
    outcome: Literal["completed", "crashed", "timed-out", "hung", "unsupported"]
    steps: int
    total_pss_bytes: int | None
    processes: list[Process]


class Document(TypedDict):
    schema: Literal[1]
    files: Files
    findings: list[Finding]
    run: Run | None


every_sample = pytest.mark.parametrize("build", samples.ALL.values(), ids=samples.ALL)


@every_sample
def test_every_field_of_the_contract_is_there_with_its_type(build):
    document = msgspec.json.decode(render(build()), type=Document)
    assert len(document["findings"]) == len(build().findings)


@every_sample
def test_a_saved_audit_gives_the_same_reports(build):
    reopened = msgspec.json.decode(render(build()), type=Audit)
    assert text.render(reopened) == text.render(build())
    assert html.render(reopened) == html.render(build())


def test_what_was_not_measured_is_null():
    run = json.loads(render(samples.crashed_run()))["run"]
    assert run["total_pss_bytes"] is None
    assert run["processes"][0]["pss_bytes"] is None


def test_evidence_keeps_rank_zero_and_omits_what_it_lacks():
    evidence = json.loads(render(samples.cpu_run()))["findings"][1]["evidence"][0]
    assert evidence == {"text": "rank 0: `Net.losses` grew by 4,000 B per step", "rank": 0, "bytes_per_step": 4000}


def test_a_file_name_that_is_not_utf8_still_gives_valid_json():
    document = msgspec.json.decode(render(samples.poisoned(samples.scan(), "\udcff")).encode())
    assert document["findings"][0]["path"] == r"nets/model.py\udcff"
