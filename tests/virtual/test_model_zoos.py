import subprocess

import pytest

from tests.virtual.harness import PYTHON, Checked, checks_in


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    question = (
        "import importlib.util as util; exit(not all(map(util.find_spec, ['timm', 'tiktoken', 'sentencepiece'])))"
    )
    if subprocess.run([PYTHON, "-c", question], check=False).returncode:
        pytest.skip("the job's interpreter lacks timm, tiktoken or sentencepiece")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        for cache in ("HF_HOME", "TORCH_HOME"):
            patch.setenv(cache, str(tmp_path_factory.mktemp("cache")))
        return Checked(tmp_path_factory.mktemp("zoos"), "missing_zoos.py", stand_ins=True, devices=1)


@pytest.mark.parametrize("check", checks_in("missing_zoos.py"))
def test_check(checked, check):
    checked.assert_passed(check)
