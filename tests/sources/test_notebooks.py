"""Notebooks are scanned with their magics, and reported by cell."""

import ast
import json

import pytest

from auditor.pipeline.scanning import scan
from auditor.report import github, html, markdown, text
from auditor.sources.python.magics import as_python

SET_UP = "!pip install torch\nimport torch\n%matplotlib inline\nmodel = torch.nn.Linear(2, 2)\nlosses = []"
LOOP = """\
%%time
for batch in torch.utils.data.DataLoader(range(9)):
    loss = model(batch).sum()
    %time loss.backward()
    losses.append(loss)
"""


def notebook(folder, *sources, indent=1, split=True, **metadata):
    cells = [{"cell_type": "markdown", "metadata": {"source": ["x"]}, "source": ["# A title\n", "losses.append(loss)"]}]
    output = {"output_type": "stream", "text": ['"source": [\n', "x" * 600_000]}
    for source in sources:
        cells.append({"cell_type": "code", "outputs": [output], "source": source.splitlines(True) if split else source})
    path = folder / "train.ipynb"
    path.write_text(json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4}, indent=indent))
    return path


@pytest.mark.parametrize("layout", [{}, {"indent": None}, {"split": False}], ids=str)
def test_a_finding_names_its_cell_however_the_file_is_laid_out(tmp_path, layout):
    notebook(tmp_path, SET_UP, LOOP, **layout)

    audit = scan([tmp_path], root=tmp_path)

    [finding] = audit.findings
    assert (str(finding.cell), finding.column, finding.patch, audit.gaps) == ("cell 3, line 5", 5, None, [])
    shown = text.render(audit)
    assert "train.ipynb:cell 3:5:5" in shown and "5 |     losses.append(loss)" in shown
    assert "train.ipynb:cell 3:5" in html.render(audit) and "train.ipynb:cell 3:5" in markdown.render(audit)


def test_a_code_host_is_given_the_line_of_the_file(tmp_path):
    path = notebook(tmp_path, SET_UP, LOOP)

    audit = scan([path], root=tmp_path)

    line = audit.findings[0].line
    assert path.read_text().splitlines()[line - 1].strip() == '"    losses.append(loss)\\n"'
    assert f"file=train.ipynb,line={line}," in github.render(audit) and "cell 3, line 5" in github.render(audit)


def test_new_output_and_cells_leave_the_fingerprint_and_a_comment_silences(tmp_path):
    before = scan([notebook(tmp_path, SET_UP, LOOP)], root=tmp_path)
    after = scan([notebook(tmp_path, SET_UP, "print(1)", LOOP)], root=tmp_path)
    comment = f"{LOOP.rstrip()}  # audit: ignore[{before.findings[0].rule}]"
    silenced = scan([notebook(tmp_path, SET_UP, comment)], root=tmp_path)

    assert before.findings[0].fingerprint == after.findings[0].fingerprint
    assert (silenced.findings, silenced.suppressed) == ([], 1)


def test_a_cell_that_is_not_read_costs_only_itself_and_is_named(tmp_path):
    path = notebook(tmp_path, SET_UP, "def broken(:", "%%writefile ddp.py\nimport torch", "%%bash\nls -l $(pwd)", LOOP)

    audit = scan([path], root=tmp_path)

    assert [finding.cell.number for finding in audit.findings] == [6]
    assert audit.gaps == [
        "Cell 3 of train.ipynb was not scanned: it is not valid Python.",
        "Cell 4 of train.ipynb was not scanned: it writes the script ddp.py.",
    ]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('{"cells": [', "its JSON is broken at line 1"),
        ("[]", "its cells cannot be found"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "its cells cannot be found"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "a notebook in R"),
    ],
)
def test_a_file_that_is_no_python_notebook_says_why(tmp_path, content, reason):
    (tmp_path / "a.ipynb").write_text(content)

    audit = scan([tmp_path / "a.ipynb"], root=tmp_path)

    assert reason in audit.files.skipped[0].reason and audit.exit_status() == 2


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("if x:\n    !ls \\\n      -l\ny = 1", "if x:\n    pass\ny = 1"),
        ("files = !ls", "files = get_ipython()"),
        ("model.fit?", "pass"),
        ("pip install torch", "pass"),
        ("%env CUDA_VISIBLE_DEVICES=1", "import os as _os; _os.environ['CUDA_VISIBLE_DEVICES'] = '1'"),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("x = (a\n% b\n!= c)", "x = a % b != c"),
        ("x = '''\n!ls\n'''  # (\n%pwd", "x = '\\n!ls\\n'\npass"),
        ("run = 1\ncat = run\nrun -= cat", "run = 1\ncat = run\nrun -= cat"),
    ],
)
def test_magics_become_python_and_operators_stay(cell, python):
    lines = as_python(cell.split("\n"))

    assert len(lines) == cell.count("\n") + 1
    assert ast.dump(ast.parse("\n".join(lines))) == ast.dump(ast.parse(python))
