import pytest

from auditor.model.errors import UsageError
from auditor.sources.settings import Settings, load_settings

EVERYTHING = """
select = ["device"]
ignore = ["device-map"]
exclude = ["third_party/"]
assume = ["lightning==2.1"]
rank_guards = ["utils.is_main"]
device-selectors = ["bind_gpu"]
fail_on = "error"
max_file_bytes = 10
"""


@pytest.mark.parametrize(
    "files",
    [
        {"audit.toml": EVERYTHING},
        {"audit.toml": "[tool.audit]" + EVERYTHING},
        {"audit.toml": EVERYTHING.encode("utf-8-sig")},
        {"pyproject.toml": "[tool.audit]" + EVERYTHING},
    ],
)
def test_every_setting_is_read(tree, files):
    assert load_settings(tree(files)) == Settings(
        select=("device",),
        ignore=("device-map",),
        exclude=("third_party/",),
        assume=("lightning==2.1",),
        rank_guards=("utils.is_main",),
        device_selectors=("bind_gpu",),
        fail_on="error",
        max_file_bytes=10,
    )


@pytest.mark.parametrize("files", [{}, {"pyproject.toml": "[tool.ruff]\nselect = 3"}, {"pyproject.toml": "tool = 1"}])
def test_without_settings_the_defaults_hold(tree, files):
    assert load_settings(tree(files)) == Settings(fail_on="warning", max_file_bytes=1_000_000)


def test_audit_toml_replaces_pyproject(tree):
    root = tree({"audit.toml": "fail_on = 'note'", "pyproject.toml": "[tool.audit]\nignore = ['device']"})
    assert load_settings(root) == Settings(fail_on="note")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("selct = []", "unknown setting `selct` .* did you mean `select`"),
        ("colour = true", "unknown setting `colour` .* the settings are select, ignore"),
        ("select = 'device'", "`select` .* must be a list of strings, not 'device'"),
        ("exclude = [1]", "`exclude` .* must be a list of strings"),
        ("fail_on = ['error']", "must be one of error, warning, note, never"),
        ("max_file_bytes = true", "must be a positive whole number"),
        ("max_file_bytes = 0", "must be a positive whole number"),
        ("rank_guards = ['is_main()']", "must be a list of function names"),
        ("fail_on = 'note'\nfail-on = 'note'", "`fail_on` is set twice"),
        ("\nselect = = 1", "not valid TOML: .*line 2"),
        (b"# caf\xe9", "not UTF-8"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        ("tool.audit = 3", "must be a table"),
        ("stand-ins = 'yes'", "must be true or false"),
        ("stand-ins = false\nsample = 'int64'", "`sample` .* is a stand-in"),
        ("jobs = ['train.py']", "must be a table with one table for each job"),
        ("[jobs]\nscript = 'a.py'", "the job `script` .* must be a table"),
        ("[jobs.'a.py']\nscript = 'a.py'", "a job's name .* must be letters"),
        ("[jobs.a]\nsteps = 2", "the job `a` .* needs a `script` or a `command`"),
        ("[jobs.a]\nscrpt = 'a.py'", "unknown setting `scrpt` in the job `a` .* did you mean `script`"),
        ("[jobs.a]\ncommand = ['python']", "must be a command line, as one string"),
        ("[jobs.a]\nargs = ['--lr', 0.1]", "must be a list of strings"),
        ("[jobs.a]\nfolder = 'a/../..'", "must be a folder inside the root"),
        ("[jobs.a]\nfolder = '/'", "must be a folder inside the root"),
        ("[jobs.a]\nmax-ram = 8", "must be a size with a unit"),
        ("[jobs.a]\ntimeout = nan", "must be a positive number of seconds"),
        ("[jobs.a]\ngpu = 'a1000'", "must be a size such as '40GiB' or one of t4"),
        ("[jobs.a]\nscript = 'a.py'\ngpu = 't4'\nbackend = 'cpu'", "the backend `cpu` has none"),
        ("[jobs.a]\nwritable = ['/']", "lets a job change files, so it is no setting: pass `--writable`"),
        ("[jobs.a]\nallow-network = ['a']", "pass `--allow-network`"),
        ("python = './mine'", "pass `--python`"),
        ("[tool.adit]\nselect = []", "unknown setting `tool`"),
    ],
)
def test_a_mistake_is_named_with_its_file(tree, text, cause):
    with pytest.raises(UsageError, match=cause) as error:
        load_settings(tree({"audit.toml": text}))
    assert "audit.toml" in str(error.value)


def test_an_unreadable_file_is_not_taken_for_no_settings(tmp_path):
    (tmp_path / "audit.toml").symlink_to("gone.toml")
    with pytest.raises(UsageError, match="no such file"):
        load_settings(tmp_path)
