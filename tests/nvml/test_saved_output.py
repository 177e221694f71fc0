"""`audit gpus --from`: the forms of nvidia-smi output, and bad input."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.model.errors import UsageError
from auditor.pipeline.gpu_listing import gpus
from auditor.sources.nvidia_smi.table import parse_listing
from tests.nvml.machine import INCIDENT_TABLE, MIB, run_audit, strays_in

SAVED = {path.name: path.read_text() for path in sorted(Path(__file__).with_name("saved").iterdir())}
TABLE = SAVED["driver-418.txt"]
STRAY = [(0, 4102, 799)]


@pytest.fixture
def diagnose(tmp_path):
    def of(text, encoding="utf-8"):
        (tmp_path / "saved.txt").write_text(text, encoding=encoding)
        return gpus(tmp_path / "saved.txt")

    return of


def test_incident_5_has_three_strays():
    done = run_audit("gpus", "--from", INCIDENT_TABLE, "--format", "json")
    audit = json.loads(done.stdout)
    (finding,) = audit["findings"]
    assert (done.returncode, finding["rule"], finding["origin"]) == (1, "stray-context", "run")
    assert [(seen["device"], seen["bytes"]) for seen in finding["evidence"]] == [(5, 799 * MIB)] * 3
    own = {p["pid"]: [use["index"] for use in p["devices"] if use["own"]] for p in audit["run"]["processes"]}
    assert own == {31955: [5], 31956: [6], 31957: [7], 31958: [8]}


def test_incident_5_from_standard_input_as_text_and_page(tmp_path):
    page = tmp_path / "gpus.html"
    done = run_audit("gpus", "--from", "-", "--html", page, "--fail-on", "error", input=INCIDENT_TABLE.read_text())
    assert done.returncode == 0
    assert "3 stray contexts on GPU 5: 2,397 MiB lost" in done.stdout
    assert "2,397 MiB" in page.read_text()


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_stray(diagnose, name):
    audit = diagnose(SAVED[name])
    assert (strays_in(audit.run), audit.run.outcome) == (STRAY, "completed")


def test_a_table_gives_each_cards_facts():
    first, second = parse_listing(TABLE).gpus
    assert (first.name, first.bus_id) == ("Tesla V100-SXM2...", "00000000:1A:00.0")
    assert (first.used_bytes, first.total_bytes) == (9822 * MIB, 16130 * MIB)
    assert (first.compute_mode, second.compute_mode) == ("default", "exclusive")
    assert [(holder.name, holder.computes) for holder in first.holders[:2]] == [
        ("/usr/lib/xorg/Xorg", False),
        ("/opt/my envs/bin/python", True),
    ]


def test_each_process_is_named(diagnose):
    assert "Programs: Xorg (PID 870); python (PIDs 4101, 4102)." in diagnose(TABLE).run.notes


def test_the_mig_section_is_not_mistaken_for_cards_or_processes():
    card = parse_listing(SAVED["driver-580.txt"]).gpus[2]
    assert (card.name, card.used_bytes, [each.pid for each in card.holders]) == ("NVIDIA H100 80GB HBM3", None, [5000])


@pytest.mark.parametrize(
    "pasted",
    [
        TABLE.replace("\n", "\r\n"),
        TABLE.replace(" ", "\N{NO-BREAK SPACE}"),
        "".join(f"[rank0] 12:00:01 \x1b[32m{line}\x1b[0m\n" for line in TABLE.splitlines()),
        f"Hello, why is this?\n```\n{TABLE}```\nThanks, all",
        "\n".join(TABLE.splitlines()[-4:-1]),
        "".join(f"12:00:01 | INFO | __main__:7 - {line}\n" for line in TABLE.splitlines()),
        "".join(f"trainer-1  | {line}\n" for line in SAVED["driver-580.txt"].splitlines()),
        "\n".join(line.strip("|") for line in TABLE.splitlines()[-4:-1]),
        TABLE.replace("|", "\N{BOX DRAWINGS LIGHT VERTICAL}"),
        TABLE.replace("9000MiB", "9,000 MiB").replace("my envs", "a|b|c"),
        SAVED["queries.csv"].replace(", ", ","),
    ],
    ids=[
        *("crlf", "web page", "log", "bug report", "rows only", "log with bars", "compose", "no frame", "box"),
        *("odd cells", "spreadsheet"),
    ],
)
def test_pasted_tables(diagnose, pasted):
    run = diagnose(pasted).run
    assert (strays_in(run), run.outcome) == (STRAY, "completed")


def test_a_file_that_powershell_wrote(diagnose):
    assert strays_in(diagnose(TABLE, encoding="utf-16").run) == STRAY


@pytest.mark.parametrize("text", [TABLE, INCIDENT_TABLE.read_text(), SAVED["queries.csv"]])
def test_the_last_of_several_readings_counts(diagnose, text):
    run = diagnose(text + text.replace("799", "555")).run
    assert {mib for _, _, mib in strays_in(run)} == {555}
    assert "This is the last" in run.notes[0]


@pytest.mark.parametrize(
    "query",
    [
        "gpu_bus_id, pid, used_gpu_memory [MiB]\n{b}, 4102, 9000\n{a}, 4101, 9000\n{a}, 4102, 799\n",
        "4102, {b}, 9000 MiB\n4101, {a}, 9000 MiB\n4102, {a}, 799 MiB\n",
        "4101, {a}, 500 MiB\n4101, {a}, 9000 MiB\n4102, {a}, 799 MiB\n4102, {b}, 9000 MiB\n",
    ],
    ids=["nounits", "noheader", "loop"],
)
def test_a_query_without_gpu_numbers_says_how_it_numbered_them(diagnose, query):
    run = diagnose(query.format(a="00000000:1A:00.0", b="00000000:1B:00.0")).run
    assert strays_in(run) == STRAY
    assert any("GPU 0 is 00000000:1A:00.0" in note for note in run.notes)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TABLE[: TABLE.index("| Processes")], "ends before its list of processes"),
        (TABLE[: TABLE.index("|    0       870")], "not listed"),
        (TABLE.replace(" 799MiB", " lots"), "was not understood"),
        (TABLE.replace(" 799MiB", " N/A").replace("9000MiB", "N/A"), "no sizes"),
        (TABLE[: TABLE.index("|    0       870")] + "|    0     Not Supported    |", "Not Supported"),
        ("gpu_uuid, pid, used_gpu_memory [MiB]\n", "a container hides"),
        ("| 0 4102 C python 0.8GiB |\n| 1 4102 C python 9000MiB |", "`0 4102 C python 0.8GiB` was not"),
        ("| 0 4101 C python 9000MiB |\n| N/A 4102 python 799MiB |", "`N/A 4102 python 799MiB` was not"),
        ("| 0 4101 C python 9000MiB |\n0 N/A N/A 4102 C pyth", "`0 N/A N/A 4102 C pyth` was not"),
        (
            f"{TABLE}| Processes: |\n| 0 77 C python 9000MiB |",
            "an earlier reading, which was not judged, lists PID 4102",
        ),
        (f"| 0 77 C python 9000MiB |\n{SAVED['queries.csv']}", "were not understood"),
    ],
    ids=[
        *("cut short", "container", "odd row", "windows", "unsupported", "empty query", "odd first row", "no GPU"),
        *("half a row", "another node", "a query too"),
    ],
)
def test_what_cannot_be_read_is_not_clean(diagnose, text, reason):
    audit = diagnose(text)
    assert (audit.findings, audit.exit_status()) == ([], 3)
    assert reason in audit.run.reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("import torch\n", "holds no GPU table"),
        ("\0\1\2|\3", "holds no GPU table"),
        ("Failed to initialize NVML: Driver/library version mismatch\n", "nvidia-smi itself failed"),
        ("pid, used_gpu_memory [MiB]\n4101, 9000 MiB\n", "does not say which GPU"),
        ("gpu_uuid, pid, used_gpu_memory [MiB]\nGPU-aaaaaaaa, 4101\n", "does not fit"),
        (SAVED["queries.csv"] + "GPU-aaaaaaaa\t4103\t799 MiB\n", "does not fit"),
        (SAVED["queries.csv"] + "GPU-aaaaaaaa-11", "does not fit"),
        ("GPU-aaaaaaaa, 4103, 799 MiB\n" + SAVED["queries.csv"], "does not fit"),
        ("| 0 4102 C python lots |", "was not understood"),
        ("GPU-aaaaaaaa, 4101, 9000\n", "cannot be told apart"),
        ("0, GPU-aaaaaaaa, 9000 MiB\n", "cannot be told apart"),
    ],
)
def test_unusable_text_is_named(diagnose, text, message):
    with pytest.raises(UsageError, match=f"saved.txt: .*{message}"):
        diagnose(text)


@pytest.mark.parametrize(("name", "message"), [("missing.txt", "no such file"), (".", "is a directory")])
def test_an_unreadable_file_gives_status_2(tmp_path, name, message):
    done = run_audit("gpus", "--from", name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_an_endless_file_is_refused():
    with pytest.raises(UsageError, match="larger than"):
        gpus(Path("/dev/zero"))


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(list(SAVED.values())), st.floats(0, 1), st.integers(0, 300), st.text(" ,|\n09GNMiB/A", max_size=9)
)
def test_damaged_text_is_read_or_refused_and_invents_no_size(text, position, removed, inserted):
    start = int(position * len(text))
    damaged = text[:start] + inserted + text[start + removed :]
    try:
        listing = parse_listing(damaged)
    except UsageError:
        return
    assert all(str(h.bytes // MIB) in damaged for gpu in listing.gpus for h in gpu.holders if h.bytes)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(list(SAVED.values())), st.floats(0, 1), st.text(" ,|.-xGiB/", max_size=4), st.booleans())
def test_a_row_that_is_damaged_after_its_pid_is_read_or_reported(text, position, inserted, is_cut):
    lines = text.replace("4101", "7777").splitlines()
    [place] = (place for place, line in enumerate(lines) if "7777" in line)
    head, tail = lines[place].split("7777")
    at = 1 + int(position * (len(tail) - 1))
    lines[place] = f"{head}7777{tail[:at]}{inserted}{'' if is_cut else tail[at:]}"
    try:
        listing = parse_listing("\n".join(lines))
    except UsageError as error:
        assert "7777" in str(error)
    else:
        assert "7777" in repr(listing.gpus)
