"""What the fix of `eval-without-no-grad` writes, and where it holds back."""

from textwrap import dedent

import pytest

from auditor.pipeline.fixing import fix
from auditor.pipeline.scanning import scan

START = """\
from torch import nn
from torch.utils.data import DataLoader
model = nn.Linear(2, 2).eval()
"""


def fixed(folder, source):
    script = folder / "train.py"
    script.write_text(START + dedent(source))
    fix([script], root=folder)
    return script.read_text()


def test_a_function_that_only_evaluates_gets_the_decorator_below_its_others(tmp_path):
    source = """\
        class Runner:
            @staticmethod
            def validate(loader):
                for batch in loader:
                    print(model(batch))
        Runner.validate(DataLoader([]))
        """

    expected = dedent(source).replace("    def validate", "    @torch.no_grad()\n    def validate")
    assert fixed(tmp_path, source) == f"import torch\n{START}{expected}"


def test_a_loop_is_indented_to_its_very_end(tmp_path):
    source = """\
        for batch in DataLoader([]):
          try:
            print(model(batch))

          except ValueError:
            pass
        # done
        print()
        """

    assert fixed(tmp_path, source).endswith(
        dedent("""\
        with torch.no_grad():
          for batch in DataLoader([]):
            try:
              print(model(batch))

            except ValueError:
              pass
        # done
        print()
        """)
    )


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(
            'for batch in DataLoader([]):\n    print(model(batch), """a\n    b""")\n',
            id="a string that indenting would change",
        ),
        pytest.param(
            "def predict():\n    for batch in DataLoader([]):\n        yield model(batch)\nlist(predict())\n",
            id="a generator",
        ),
        pytest.param(
            "def test(learn):\n    for batch in DataLoader([]):\n        loss = model(batch)\n"
            "        if learn:\n            loss.backward()\ntest(False)\n",
            id="code that trains for other callers",
        ),
    ],
)
def test_it_reports_and_leaves_alone(tmp_path, source):
    assert fixed(tmp_path, source) == START + source
    assert [finding.rule for finding in scan([tmp_path], root=tmp_path, jobs=1).findings] == ["eval-without-no-grad"]


def test_in_code_that_no_job_reaches_the_fix_is_not_safe(tmp_path):
    source = """\
        import torch
        from torch import nn
        from torch.utils.data import DataLoader
        def validate():
            model = nn.Linear(2, 2).eval()
            for batch in DataLoader([]):
                print(model(batch).sum().item())
        """
    (tmp_path / "uncalled.py").write_text(dedent(source))
    (tmp_path / "called.py").write_text(dedent(source) + "if __name__ == '__main__':\n    validate()\n")

    findings = scan([tmp_path], root=tmp_path, merge=False).findings

    assert {finding.path: finding.patch.safe for finding in findings} == {"called.py": True, "uncalled.py": False}


def test_evaluations_in_different_functions_stay_apart_though_one_call_set_their_mode(tmp_path):
    source = """\
        from torch import nn
        from torch.utils.data import DataLoader
        def build():
            return nn.Linear(2, 2).eval()
        def score(model):
            for batch in DataLoader([]):
                print(model(batch).sum().item())
        def predict(model):
            for batch in DataLoader([]):
                print(model(batch).argmax())
        def main():
            model = build()
            score(model)
            predict(model)
        main()
        """
    (tmp_path / "run.py").write_text(dedent(source))

    assert [finding.line for finding in scan([tmp_path], root=tmp_path).findings] == [7, 10]
