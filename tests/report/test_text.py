"""The terminal report."""

import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from auditor.model.audit import Files, Skipped
from auditor.model.finding import Location, Related
from auditor.model.run import Process
from auditor.report import html, text
from auditor.report.text import jobs
from tests.report import samples

COLOUR = re.compile(r"\x1b\[[0-9;]*m")

every_sample = pytest.mark.parametrize("build", samples.ALL.values(), ids=samples.ALL)


def first_block(audit, **options):
    return text.render(audit, **options).split("\n\n")[0] + "\n"


def about(source, code, path="a.py"):
    sources = {path: source}
    return samples.audit_of([samples.finding(samples.span(path, code, sources))], sources)


def rows(audit):
    return [" ".join(line.split()) for line in text.render(audit).splitlines()]


def test_a_chain_reads_in_execution_order_across_files():
    expected = """\
error[import-time-cuda]: `MEAN` is moved to the GPU on import, before this rank's device is selected
  --> nets/model.py:3:8
   |
  ::: train.py:5:1
 5 | from nets.model import Net
   | -------------------------- (1) imported here
   |
  ::: nets/model.py:3:8
 3 | MEAN = torch.tensor([0.485, 0.456, 0.406]).cuda()
   |        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ (2) runs on every rank, on `cuda:0`
   |
  ::: train.py:14:5
14 |     torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
   |     ---------------------------------------------------- (3) the device is only selected here
   |
   = cost: Every other rank keeps a CUDA context on GPU 0, of 300 to 800 MiB each.
   = fix: Keep `MEAN` on the CPU and register it as a buffer, so that it moves with the model.
"""
    assert first_block(samples.scan()) == expected


def test_a_span_of_several_lines_is_bracketed_and_its_condition_named():
    expected = """\
warning[load-without-map-location]: Every rank loads the checkpoint onto the GPU that saved it
  --> train.py:16:17
   |
15 |       if args.resume:
16 |           state = torch.load(
   |  _________________^
17 | |             args.resume,
18 | |             weights_only=True,
19 | |         )
   | |_________^
20 |       Net().fit(steps=100)
   |
   = applies: when `--resume` is given
   = confidence: medium
   = cost: GPU 0 holds one copy of the checkpoint for each rank.
   = fix: Pass `map_location="cpu"`.
"""
    assert first_block(samples.audit_of([samples.resume()])) == expected


@pytest.mark.parametrize("before", ["", "\t\t", "名前 = ", "e\u0301 = ", "'\x1b[2J', ", "1, " * 5000])
def test_carets_stand_under_the_code(before):
    source, carets = first_block(about(f"{before}x.cuda(), y", "x.cuda()"), width=80).splitlines()[3:5]
    assert cell_len(source) <= 80
    assert carets.index("^") == cell_len(source[: source.index("x.cuda()")])
    assert carets.count("^") == len("x.cuda()")


def test_a_long_span_shows_both_ends():
    call = "Trainer(\n" + "".join(f"    option_{n}=1,\n" for n in range(25)) + ")"
    block = first_block(about(call, call))
    assert "option_0=" in block
    assert "option_24=" in block
    assert "option_12=" not in block


def test_a_link_without_source_keeps_its_place_and_label():
    audit = samples.audit_of([samples.import_time()])
    audit.excerpts = []
    assert "  ::: train.py:14:5\n   | (3) the device is only selected here\n" in first_block(audit)


def test_a_verdict_is_followed_by_its_evidence():
    lines = rows(samples.cpu_run())
    assert lines[lines.index("= verdict: confirmed") + 1] == "- rank 0: `Net.losses` grew by 4,000 B per step"
    assert lines[lines.index("= verdict: not exercised") + 1] == "- this run had no GPU"


def test_a_run_lists_its_invariants_with_the_failed_ones_first():
    report = text.render(samples.cpu_run())
    assert (
        "Invariants\n"
        "  failed         Tensor memory stays level: `unbounded-tensor-list` at nets/model.py:14\n"
        "  held           Replicas stay equal: 2 parameters were equal on 2 ranks\n"
        "  not exercised  Each rank uses only its own GPU: the run had no GPU\n"
    ) in report
    assert "Invariants: 1 failed, 1 held, 1 not exercised." in report
    assert "Invariants" not in text.render(samples.scan())


def test_the_grid_marks_strays_and_adds_them_up():
    lines = rows(samples.gpus())
    assert "PID 31957 stray 799 MiB - 6,547 MiB -" in lines
    assert "3 stray contexts on GPU 5: 2,397 MiB lost. None of these processes uses GPUs 0-4, 9." in lines


def test_the_grid_keeps_the_nodes_apart():
    lines = rows(samples.two_nodes())
    assert "node 0, GPU 0 node 0, GPU 1 node 1, GPU 0 node 1, GPU 1" in lines
    assert "node 1, rank 3 (PID 4104) - - stray, bare context 5,120 MiB" in lines
    assert any(line.startswith("2 stray contexts on GPU 0 of node 0 and GPU 0 of node 1") for line in lines)


def test_a_total_with_a_figure_missing_is_a_lower_bound():
    audit = samples.gpus()
    audit.run.processes[1].devices[1].driver_bytes = None
    assert "lost to strays at least 1,598 MiB - - -" in rows(audit)


def test_a_wide_grid_is_split_and_loses_no_gpu():
    report = text.render(samples.many_gpus(), width=80)
    assert max(map(cell_len, report.splitlines())) <= 80
    assert report.count("6,547 MiB") == 16


def test_the_tree_shows_fixed_cost_apart_from_growth():
    lines = rows(samples.cpu_run())
    start = lines.index("launcher 4100 188 MiB")
    assert lines[start + 1 : start + 5] == [
        "|- rank 0 4101 403 MiB 402 MiB +4,000 B/step",
        "| `- worker of rank 0 4150 61 MiB",
        "`- rank 1 4102 394 MiB 393 MiB +4,000 B/step",
        "total 1,045 MiB",
    ]


def test_processes_whose_parents_form_a_cycle_are_each_listed_once():
    audit = samples.cpu_run()
    audit.run.processes = [Process(pid=71, parent_pid=72, role="other"), Process(pid=72, parent_pid=71, role="other")]
    assert [line for line in rows(audit) if "process 7" in line] == [
        "process 71 not measured",
        "`- process 72 not measured",
    ]


def test_a_crash_shows_the_jobs_error_without_its_colours():
    assert "| FileNotFoundError: [Errno 2] No such file or directory: 'data/train.bin'" in rows(samples.crashed_run())


def test_a_clean_scan_is_one_line():
    assert text.render(samples.clean()) == "No findings. Scanned 2 files with 1 training job.\n"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"files": Files(0)}, "No Python file was read"),
        ({"files": Files(2, [Skipped("old.py", "syntax error")])}, "skipped: old.py: syntax error"),
        ({"gaps": ["a rule failed"]}, "gap: a rule failed"),
        ({"jobs": [samples.job(limits=["too deep"])]}, "gap: train.py: too deep"),
        ({"jobs": []}, "No training job was found"),
        ({"command": "dryrun", "run": samples.run_of([], outcome="timed-out", steps=2)}, "timed out after 2 of 6"),
        ({"command": "dryrun", "run": samples.run_of([], steps=0)}, "ended without an optimizer step"),
        ({"command": "gpus", "run": samples.run_of([], outcome="unsupported")}, "could not be read"),
    ],
)
def test_unread_or_unrun_never_looks_clean(fields, cause):
    report = text.render(samples.audit_of(**fields))
    assert cause in report
    assert "incomplete:" in report
    assert "No findings." not in report


@every_sample
def test_colour_changes_nothing_but_colour(build):
    plain, coloured = text.render(build(), width=80), text.render(build(), colour=True, width=80)
    assert coloured != plain
    assert COLOUR.sub("", coloured) == plain


@every_sample
def test_the_report_fits_a_terminal(build):
    assert max(map(cell_len, text.render(build(), width=80).splitlines())) <= 80


@pytest.mark.parametrize(
    ("render", "build"),
    [
        (text.render, samples.scan),
        (text.render, samples.nvml_run),
        (text.render, samples.crashed_run),
        (text.render, samples.gpus),
        (jobs.render, samples.scan),
    ],
)
def test_control_characters_in_any_field_are_spelled_out(build, render):
    report = render(samples.poisoned(build(), "\x1b]0;title\x07\x9b2J\r\x08\u202e\udcff[red]"), colour=True)
    uncoloured = COLOUR.sub("", report)
    assert {each for each in uncoloured if unicodedata.category(each) in ("Cc", "Cf", "Cs")} == {"\n"}
    assert r"\x1b]0;title\x07" in uncoloured


def test_a_file_name_cannot_forge_a_line():
    report = text.render(about("x.cuda()", "x.cuda()", path="a\nNo findings.\n.py"))
    assert r"--> a\nNo findings.\n.py:1:1" in report
    assert "No findings." not in report.splitlines()


def test_jobs_say_what_was_assumed_and_not_followed():
    job = samples.job(unresolved=[Related("train.py", 20, 20, "`plugin.start`")])
    lines = [" ".join(line.split()) for line in jobs.render(samples.audit_of(jobs=[job])).splitlines()]
    assert lines[0] == "train.py: training job"
    assert {
        "because train.py:13: a process group is made",
        "device no selection was seen",
        "assumed torch 2.13, the newest known",
        "left free `--resume`",
        "train.py:20: `plugin.start`",
    } <= set(lines)


numbers = st.integers(1, 12)
locations = st.builds(Location, st.sampled_from(["a.py", "b.py", "gone.py"]), numbers, numbers, numbers, numbers)
files = st.lists(st.text(st.characters(exclude_characters="\n"), max_size=12), max_size=10).map("\n".join)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(locations, st.lists(locations, max_size=5), files, files)
def test_no_link_is_lost_or_reordered_whatever_its_span(at, chain, a, b):
    related = [Related.at(location, f"link{index}") for index, location in enumerate(chain)]
    audit = samples.audit_of([samples.finding(at, related=related)], {"a.py": a, "b.py": b})
    for report in (text.render(audit, width=40), html.render(audit)):
        assert re.findall(r"link\d", report) == [link.message for link in related]
