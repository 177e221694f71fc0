"""A fault is a warning where a launch reaches it, and a note with the reason where none does."""

import textwrap

import pytest

from auditor.pipeline import render, scan

SCRIPT = """\
import argparse, os, torch
import torch.distributed as dist

def unused(model):
    torch.save(model.state_dict(), "unused.pt")

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--distributed", "--resume", "--export"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--model", default="small")
    args = parser.parse_args()
    if args.distributed:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
    model = torch.nn.Linear(2, 2).cuda()
    if not args.export:
        model(torch.ones(2).cuda()).sum().backward()
{fault}
"""
SAVE = 'torch.save(model.state_dict(), "model.pt")'
LAUNCH = "torchrun --nproc-per-node 4 train.py --distributed"


def scanned(root, test, command):
    (root / "train.py").write_text(SCRIPT.format(fault=textwrap.indent(f"if {test}:\n    {SAVE}", "    ")))
    (root / "README.md").write_text(f"```sh\n{command}\n```\n")
    return scan([root], root=root, select=["all-ranks-write"], jobs=1)


@pytest.mark.parametrize(
    ("test", "command", "doubts"),
    [
        ("True", LAUNCH, []),
        ("True", "", []),
        ("args.resume", LAUNCH, []),
        ("args.export", LAUNCH, ["not-launched"]),
        ("args.export", f"{LAUNCH} --export", []),
        ("args.model == 'large'", LAUNCH, ["not-launched"]),
        ("args.model == 'large'", f"{LAUNCH} --model large --resume", []),
        ("args.model == 'large'", f"{LAUNCH}\npython train.py --model large", ["not-launched"]),
        ("args.model == 'large'", "", []),
        ("args.model != 'small'", LAUNCH, []),
    ],
)
def test_the_options_that_lead_to_a_fault(tmp_path, test, command, doubts):
    [finding] = [one for one in scanned(tmp_path, test, command).findings if one.line > 5]

    assert (finding.doubts, finding.severity) == (doubts, "note" if doubts else "warning")


@pytest.mark.parametrize("command", ["CUDA_VISIBLE_DEVICES=0 python train.py", LAUNCH.replace("4", "1")])
def test_a_job_that_every_command_starts_alone_gives_no_warning(tmp_path, command):
    assert scanned(tmp_path, "True", command).exit_status() == 0


def test_an_uncalled_helper_gives_no_warning(tmp_path):
    assert scanned(tmp_path, "False", LAUNCH).exit_status() == 0


@pytest.mark.parametrize("format", ["text", "markdown", "html", "sarif"])
def test_a_report_says_why_it_is_a_note(tmp_path, format):
    report = render(scanned(tmp_path, "args.export", LAUNCH), format)

    assert "launch command of the project leads here" in " ".join(report.split())
