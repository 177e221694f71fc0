"""A model that does not fit in RAM is made small, and behaves as the large one would."""

import pytest

from tests.virtual.harness import FIXTURES, JOBS, Checked, assert_clean, checks_in, completed, dry_run, project

GIB = 1 << 30
LLAMA = FIXTURES / "models" / "llama-3-8b"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("size")


@pytest.fixture(scope="module")
def own(folder):
    return Checked(folder, "large_models.py", stand_ins=True, max_ram=6 * GIB)


@pytest.fixture(scope="module")
def zoos(tmp_path_factory):
    return Checked(tmp_path_factory.mktemp("zoos"), "large_zoos.py", stand_ins=True, max_ram=4 * GIB, devices=1)


def sizes(audit):
    return {one.name: one.detail for one in audit.run.stand_ins if one.kind == "size"}


@pytest.mark.parametrize("check", checks_in("large_models.py"))
def test_a_projects_own_model(own, check):
    own.assert_passed(check)


def test_the_report_gives_both_counts_and_what_changed(own):
    # Tied words, places, and blocks of 12 c² + 11 c.
    full, small = ((32_000 + 4096) * c + n * (12 * c * c + 11 * c) for c, n in ((4096, 32), (128, 2)))
    assert sizes(own.audit)["Language"] == f"{small:,} parameters in place of {full:,} (`a` 32 to 2; `c` 4,096 to 128)"
    assert "of the 32,000 tokens" in sizes(own.audit)["logits"]


def test_only_the_model_that_stays_large_is_said_to(own):
    [note] = [note for note in own.audit.run.notes if "could not" in note]
    assert note.startswith("`Fixed` may not fit in RAM, and could not be made small")


def test_trials_are_no_ranks_and_leave_no_file(own, folder):
    assert [process.rank for process in own.audit.run.processes if process.role == "rank"] == [0, 1]
    assert {path.name for path in folder.iterdir()} - {path.name for path in JOBS.iterdir()} == {"out"}


def test_without_the_option_a_model_keeps_its_size(tmp_path):
    project(tmp_path, JOBS)
    (script := tmp_path / "train.py").write_text(
        "import torch, large_parts\n"
        "with torch.device('meta'):\n"
        "    assert len(large_parts.decoder(100, 4096, 32).blocks) == 32\n"
    )
    assert completed(dry_run(script, devices=1, max_ram=2 * GIB)).run.stand_ins == []


@pytest.mark.slow
@pytest.mark.parametrize("check", checks_in("large_zoos.py"))
def test_a_librarys_model(zoos, check):
    zoos.assert_passed(check)


@pytest.mark.slow
def test_incident_4_at_full_size(tmp_path):
    def run(twin):
        script = project(tmp_path / twin, f"incidents/4-checkpointing-skipped/{twin}") / "pipeline.py"
        return dry_run(script, "--model", LLAMA, stand_ins=True, max_ram=8 * GIB)

    audit = completed(run("bad"))
    assert [(one.rule, one.verdict) for one in audit.findings] == [("checkpointing-ineffective", "confirmed")]
    assert "in place of 8,030,261,248" in sizes(audit)["LlamaForCausalLM"]
    assert_clean(run("fixed"))
