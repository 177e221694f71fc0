"""A file gives the clean file's result however it was saved."""

import json
import os
import subprocess
import sys
from shutil import which

import pytest

from auditor import report
from auditor.pipeline.scanning import scan
from auditor.sources.saved_audit import load_audit
from tests.inputs.jobs import DEEPSPEED, FAULT, TRAIN, left_out, rules_of

FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
}
PYTHON_FORMS = {
    "bom": FORMS["bom"],
    "crlf": FORMS["crlf"],
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "latin-1": lambda text: text.replace("#", "# coding: latin-1", 1).encode("latin-1"),
    "gb18030": lambda text: text.replace("#", "# coding: gb18030", 1).encode("gb18030"),
    "no final newline": lambda text: text.rstrip().encode(),
}
# Both nodes get the same rank.
JOB = (
    "#!/bin/bash\n#SBATCH --nodes=2\n"
    "srun torchrun --nnodes 2 --node_rank $SLURM_NODEID \\\n  --master_addr head --nproc_per_node 2 train.py\n"
)


def scanned(root, **options):
    return scan([root], root=root, jobs=1, **options)


def identities(audit):
    return [(finding.rule, finding.path, finding.line, finding.fingerprint) for finding in audit.findings]


@pytest.mark.parametrize("form", PYTHON_FORMS)
def test_python(tree, form):
    clean = scanned(tree({"train.py": f"#\n{TRAIN}"}))

    audit = scanned(tree({"train.py": PYTHON_FORMS[form](f"#\n{TRAIN}")}))

    assert (rules_of(audit), left_out(audit), identities(audit)) == ([FAULT], [], identities(clean))
    assert "größe = torch.zeros(1).cuda()" in report.render(audit)


@pytest.mark.parametrize("form", FORMS)
def test_a_shell_script_that_bash_would_not_run_is_read_and_said_to_be(tree, form):
    root = tree({"train.py": "", "job.sh": JOB, "bin/srun": '#!/bin/sh\necho "$@"\n'})
    (root / "bin/srun").chmod(0o755)

    def in_bash():
        done = subprocess.run([which("bash"), "job.sh"], cwd=root, env={"PATH": f"{root}/bin"}, capture_output=True)
        return done.stdout, done.stderr

    clean, clean_in_bash = scanned(root), in_bash()
    audit = scanned(tree({"job.sh": FORMS[form](JOB)}))

    assert identities(audit) == identities(clean) != []
    assert in_bash() != clean_in_bash
    assert ([("job.sh" in gap, "which bash" in gap) for gap in audit.gaps], clean.gaps) == ([(True, True)], [])


@pytest.mark.parametrize("form", FORMS)
def test_settings_pins_and_ignore_files(tree, form):
    texts = {
        "audit.toml": "# é\nignore = ['load-without-map-location']\n",
        "requirements.txt": "numpy\ntorch==2.1.2\n",
        ".gitignore": "old.py\nbuild/\n",
    }
    source = f"{TRAIN}    torch.load('last.pt')\n"

    audit = scanned(tree({"train.py": source, "old.py": source, **{name: FORMS[form](texts[name]) for name in texts}}))

    assert [(finding.rule, finding.path) for finding in audit.findings] == [(FAULT, "train.py")]
    assert "2.1.2" in report.render(audit, "json")


@pytest.mark.parametrize("form", FORMS)
def test_baselines_and_saved_audits(tree, form):
    root, written = tree({"train.py": TRAIN}), []
    audit = scanned(root)
    scanned(root, baseline=root / "accepted", save_baseline=written.append)

    tree({"accepted": FORMS[form](written[0]), "saved": FORMS[form](report.render(audit, "json"))})

    assert (rules_of(audit), rules_of(scanned(root, baseline=root / "accepted"))) == ([FAULT], [])
    assert identities(load_audit(root / "saved")) == identities(audit)


def test_names_with_spaces_and_any_letters_in_a_locale_that_lacks_them(tree):
    files = {
        "entraîne.py": "import données\n" + DEEPSPEED.replace("ds.json", "mes réglages/名.json"),
        "données.py": "import torch\ntorch.zeros(1).cuda()\n",
        "mes réglages/名.json": '{"train_batch_size": 8, "zero_optimization": {"stagee": 1}}',
        "lancé vite.sh": "deepspeed --num_gpus 2 entraîne.py\n",
    }
    root = tree({f"mon projet é/{name}": text for name, text in files.items()}) / "mon projet é"

    done = subprocess.run(
        [sys.executable, "-m", "auditor", "scan", "lancé vite.sh", "--format", "json"],
        cwd=root,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"},
        capture_output=True,
    )

    assert (done.returncode, done.stderr) == (1, b"")
    assert {(one["rule"], one["path"]) for one in json.loads(done.stdout)["findings"]} == {
        ("import-time-cuda", "données.py"),
        ("config-unknown-key", "mes réglages/名.json"),
    }
