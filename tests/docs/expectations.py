"""What is expected of the manual's examples. One that is not named here is run, and must work."""

import re

from tests.tools import CHECKOUT

INCIDENTS = ("fixtures/incidents/5-loader-thread/nvidia-smi.txt", "fixtures/incidents/2-fsdp-one-unit/bad/train.py")
# Each page gets a project with `train.py`, and with those of these files that it names.
SAMPLES = {
    **{file.name: file for file in (CHECKOUT / "tests/docs/sample").glob("*.*")},
    **{name: CHECKOUT / name for name in INCIDENTS},
}

# Patterns for `kind page: first line`, and why such an example is not run. A command's flags are still checked.
NOT_RUN = {
    r"inline \S+ audit \w+$": "It is a command's name.",
    r"inline \S+ audit .*\b(PATH|SCRIPT|AUDIT|RULE|FILE|ARGS|REF|DIR|N)\b": "It is a synopsis, with placeholders.",
    r"inline \S+ audit (dryrun|estimate|fix .*--verify)": (
        "It names one way to start a job. Each takes seconds, so blocks show the ones that are run."
    ),
    r"inline \S+ audit (review --preview|gpus --from)$": "It names an option, and leaves out the file.",
    r"\w+ \S+ pip install ": "tests/test_packaging.py installs from a git URL, and tests/hooks from a clone.",
    r"\w+ \S+ make (test|test-all|test-matrix)$": "It would run these tests inside themselves.",
    r"\w+ \S+ (make fuzz|.*python -m fuzz)": "It needs a fuzzer, which CI does not install.",
    r"\w+ \S+ make demo$": "It installs into the checkout's `.venv`. Its scan and dry run are those of the README.",
    r"\w+ \S+ make docs$": "It writes to the checkout. Other tests check that its two files are current.",
    r"\w+ \S+ pytest ": "It is a part of this suite.",
    r"\w+ \S+ \S*python benchmarks/": "A benchmark needs an idle machine, minutes, or clones of public repositories.",
    r"\w+ \S+ pre-commit try-repo ": "tests/hooks/test_pre_commit.py runs it, on a clone of the working tree.",
    r"python docs/rules.md": "tests/rules/test_fixtures.py scans each rule's wrong and right example.",
    r"python docs/commands.md: state = torch.load": "It is a fragment that shows where a comment goes.",
    r"python docs/architecture.md: @stands_for": "It is a stub, which only the scan's interpreter runs.",
}

# These pages start further real jobs, for which CI has no time. `make test-all` runs them.
SLOW_PAGES = (
    "docs/dry-run.md", "docs/epochs.md", "docs/estimate.md", "docs/hangs.md", "docs/launch-scripts.md",
    "docs/stand-ins.md", "docs/virtual-gpus.md",
)  # fmt: skip

# The sample has faults, so a command that reports on it exits with 1. The first pattern that fits overrides that.
STATUSES = {
    r"audit scan --html train.py": 2,
    r"--fail-on never|--write-baseline|--baseline audit-baseline.json": 0,
    r"audit fix classifier.py --verify": 0,
    r"audit (scan|dryrun|estimate|fix|gpus|report) ": 1,
}


def reason_not_to_run(example):
    name = f"{example.kind} {example}"
    return next((reason for pattern, reason in NOT_RUN.items() if re.match(pattern, name)), None)


def status_of(example):
    command = " ".join(example.words) + " "
    return next((status for pattern, status in STATUSES.items() if re.search(pattern, command)), 0)
