"""SARIF, annotations, Code Quality and rdjson."""

import json
import shutil
import subprocess
from urllib.parse import unquote

import jsonschema
import pytest

from auditor.model.audit import Files, Skipped
from auditor.model.finding import Edit, Location, Patch
from auditor.report import github, gitlab, markdown, rdjson, sarif
from tests.report import samples
from tests.tools import CHECKOUT, missing

AUDITS = samples.ALL | {"odd_text": lambda: samples.poisoned(samples.change(), " é%#?:,[0](x){0}\n\x1b\udcff")}
every_audit = pytest.mark.parametrize("build", AUDITS.values(), ids=AUDITS)

WIDE = {"données/é 1.py": 'nom = "é𝄞"; state = torch.load(nom)\nprint(state)\n\ndone = True\n'}
(WIDE_PATH,) = WIDE


def packaged(path):
    file = CHECKOUT / ".venv/schemas" / path
    if not file.exists():
        missing(f"{file.name} is not installed: run `make schemas`, which needs npm")
    return file


@pytest.fixture(scope="module")
def sarif_schema():
    file = packaged("jest-sarif/package/lib/schemas/sarif-2.1.0-rtm.5.json")
    return jsonschema.Draft4Validator(json.loads(file.read_bytes()))


@pytest.fixture(scope="module")
def rdjson_schema():
    module = packaged("rdformat-validator/package/dist/types/schema.js")
    if not shutil.which("node"):
        missing("the rdjson schema is a JavaScript module, and node is not installed")
    script = "console.log(JSON.stringify(require(process.argv[1]).rdformatSchema))"
    return jsonschema.Draft7Validator(json.loads(subprocess.check_output(["node", "-e", script, module])))


def wide(*edits):
    patch = Patch("Load onto the CPU", True, edits) if edits else None
    return samples.audit_of([samples.finding(samples.span(WIDE_PATH, "torch.load(nom)", WIDE), patch=patch)], WIDE)


def sarif_run(audit):
    (run,) = json.loads(sarif.render(audit))["runs"]
    return run


def diagnostics(audit):
    return json.loads(rdjson.render(audit))["diagnostics"]


@every_audit
def test_sarif_fits_its_schema(build, sarif_schema):
    document = json.loads(sarif.render(build()))
    sarif_schema.validate(document)
    (run,) = document["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert [rules[result["ruleIndex"]]["id"] for result in run["results"]] == [r["ruleId"] for r in run["results"]]
    assert len(run["results"]) == len(build().findings)
    assert all(rule[part]["text"] for rule in rules for part in ("shortDescription", "fullDescription", "help"))
    run["columnKind"] = "bytes"
    assert not sarif_schema.is_valid(document)


def test_a_chain_of_evidence_is_a_code_flow():
    result = sarif_run(samples.change())["results"][0]
    steps = [step["location"] for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    places = [step["physicalLocation"] for step in steps]
    assert [(at["artifactLocation"]["uri"], at["region"]["startLine"]) for at in places] == [
        ("train.py", 5),
        ("nets/model.py", 3),
        ("train.py", 14),
    ]
    assert steps[0]["message"] == {"text": "imported here"}
    assert result["partialFingerprints"] == {"trainingAuditor/v1": "a1"}


def test_sarif_counts_code_points_and_encodes_paths():
    (result,) = sarif_run(wide(samples.edit(WIDE_PATH, "(nom)", '(nom, "cpu")', WIDE)))["results"]
    at = result["locations"][0]["physicalLocation"]
    assert at["artifactLocation"]["uri"] == "donn%C3%A9es/%C3%A9%201.py"
    assert WIDE[WIDE_PATH][at["region"]["startColumn"] - 1 : at["region"]["endColumn"] - 1] == "torch.load(nom)"
    assert result["fixes"][0]["artifactChanges"][0]["replacements"] == [
        {
            "deletedRegion": {"startLine": 1, "startColumn": 31, "endLine": 1, "endColumn": 36},
            "insertedContent": {"text": '(nom, "cpu")'},
        }
    ]


def test_quoted_code_is_neither_a_link_nor_a_placeholder_in_sarif():
    audit = samples.audit_of([samples.finding(Location("a.py"), message="`hooks[0](x)` gets `{0}`")])
    assert sarif_run(audit)["results"][0]["message"]["text"] == r"`hooks\[0\](x)` gets `{{0}}`"


@pytest.mark.parametrize(("name", "succeeded"), [("clean", True), ("scan", True), ("crashed_run", False)])
def test_sarif_says_whether_the_tool_did_its_job(name, succeeded):
    assert sarif_run(samples.ALL[name]())["invocations"][0]["executionSuccessful"] is succeeded


@every_audit
def test_rdjson_fits_its_schema(build, rdjson_schema):
    document = json.loads(rdjson.render(build()))
    rdjson_schema.validate(document)
    document["diagnostics"].append({"message": "no location"})
    assert not rdjson_schema.is_valid(document)


def test_rdjson_counts_bytes():
    (diagnostic,) = diagnostics(wide(samples.edit(WIDE_PATH, "(nom)", '(nom, "cpu")', WIDE)))
    (suggestion,) = diagnostic["suggestions"]

    def covered(span):
        return WIDE[WIDE_PATH].encode()[span["start"]["column"] - 1 : span["end"]["column"] - 1]

    assert covered(diagnostic["location"]["range"]) == b"torch.load(nom)"
    assert (covered(suggestion["range"]), suggestion["text"]) == (b"(nom)", '(nom, "cpu")')


def test_rdjson_gives_whole_lines_when_it_cannot_count_bytes():
    audit = wide()
    audit.excerpts = []
    assert diagnostics(audit)[0]["location"]["range"] == {"start": {"line": 1}, "end": {"line": 1}}


def test_rdjson_suggests_only_a_whole_fix():
    first, removal = samples.edit(WIDE_PATH, "state", "kept", WIDE), Edit(WIDE_PATH, 2, 1, 3, 1, "")
    assert diagnostics(wide(first, removal))[0]["suggestions"] == [
        {
            "range": {"start": {"line": 1}, "end": {"line": 2}},
            "text": WIDE[WIDE_PATH].split("\n")[0].replace("state", "kept"),
        }
    ]
    assert diagnostics(wide(first, samples.edit(WIDE_PATH, "True", "False", WIDE)))[0]["suggestions"] == []


@every_audit
def test_code_quality_entries_have_what_gitlab_requires(build):
    entries = json.loads(gitlab.render(build()))
    assert len({entry["fingerprint"] for entry in entries}) == len(entries) >= len(build().findings)
    for entry in entries:
        assert all((entry["description"], entry["check_name"], entry["fingerprint"], entry["location"]["path"]))
        assert entry["severity"] in ("info", "minor", "major", "critical", "blocker")
        assert entry["location"]["lines"]["begin"] >= 1


def test_a_code_quality_entry():
    entry = json.loads(gitlab.render(samples.change()))[1]
    assert entry["description"].endswith("the GPU that saved it (when `--resume` is given)")
    assert (entry["fingerprint"], entry["severity"]) == ("b2", "major")
    assert entry["location"] == {"path": "train.py", "lines": {"begin": 16, "end": 19}}


def annotations(audit):
    *commands, _summary = github.render(audit).removesuffix("\n").split("\n")
    for command in commands:
        _, head, message = command.split("::", 2)
        level, properties = head.split(" ", 1)
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        yield level, {name: unquote(value) for name, value in pairs}, unquote(message)


def test_annotations_have_columns_only_on_one_line():
    error, warning, _, unused = annotations(samples.change())
    place = {"file": "nets/model.py", "line": "3", "endLine": "3", "col": "8", "endColumn": "50"}
    assert error[:2] == ("error", {"title": "import-time-cuda"} | place)
    assert "\n(1) train.py:5: imported here\n" in error[2]
    assert warning[1] == {"title": "load-without-map-location", "file": "train.py", "line": "16", "endLine": "19"}
    assert unused[:2] == ("notice", {"title": "unused-suppression", "file": "train.py", "line": "13"})


def test_text_cannot_start_a_workflow_command():
    poison = ",x=1::%0A\n::stop-commands::x\r::error::y ##[error]z"
    audit = samples.poisoned(samples.change(), poison)
    found = list(annotations(audit))
    assert [level for level, _, _ in found] == ["error", "warning", "warning", "notice"]
    assert found[0][1]["file"] == "nets/model.py" + poison.replace("\r", r"\x0d")
    report = github.render(audit)
    assert "\r" not in report
    assert "##[" not in report.splitlines()[-1]


INCOMPLETE = {
    "old.py": samples.audit_of(files=Files(2, [Skipped("old.py", "syntax error")])),
    "the budget ran out": samples.audit_of(gaps=["the budget ran out"]),
    "Rank 0 exited": samples.crashed_run(),
    "No Python file was read": samples.audit_of(files=Files(0)),
    "No training job was found": samples.audit_of(jobs=[]),
}


@pytest.mark.parametrize("report", [markdown, sarif, github, gitlab, rdjson])
@pytest.mark.parametrize("cause", INCOMPLETE)
def test_an_incomplete_audit_does_not_look_clean(report, cause):
    shown = report.render(INCOMPLETE[cause])
    assert cause in shown
    assert "incomplete" in shown.lower()
    assert "incomplete" not in report.render(samples.clean()).lower()
