import re
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.review.projects import HEADER, LOAD, OTHER_LOAD, SETUP, Project, script

TOKENS = ["model.load_state_dict(", "(", "torch", ".", "load", "(", "NAME", ",", ")", ")", ",", ")"]
GAPS = st.lists(st.sampled_from(["", " ", "\n", "  # why\n  ", "\n\n\t"]), min_size=11, max_size=11)
NAMES = st.sampled_from(['"last.pt"', "'last.pt'", '("last.pt")', '"""last.pt"""', '"last" ".pt"', 'r"last.pt"'])
PATHS = st.sampled_from(["train.py", "run.py", "src/jobs/fit.py"])
# Baselines and posted comments hold this value, so no release may change it.
RELEASED = "053bb824c9d8499b"


def fingerprints_of(files):
    with tempfile.TemporaryDirectory() as folder:
        return [finding.fingerprint for finding in Project(Path(folder)).write(files).scan().findings]


def test_a_released_fingerprint_stays():
    assert fingerprints_of({"train.py": script()}) == [RELEASED]


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(GAPS, NAMES, PATHS, st.integers(0, 3), st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_layout_and_file_name_do_not_matter(gaps, name, path, lines_above, plain, line_end):
    tokens = [
        name if token == "NAME" else "" if plain and index in (1, 7, 9, 10) else token
        for index, token in enumerate(TOKENS)
    ]
    call = "".join(token + gap for token, gap in zip(tokens, [*gaps, ""], strict=True))
    source = script("    print('step')\n\n" * lines_above + f"    {call}\n")
    assert fingerprints_of({path: source.replace("\n", line_end)}) == [RELEASED]


FAULTS = st.tuples(PATHS, st.sampled_from(["first", "second"]), st.sampled_from(["fast", "slow"]))


def identities(faults):
    files = {}
    for path in {fault[0] for fault in faults}:
        files[path] = HEADER
        for function in dict.fromkeys(fault[1] for fault in faults if fault[0] == path):
            files[path] += f"def {function}():\n{SETUP}"
            for flag in (fault[2] for fault in faults if fault[:2] == (path, function)):
                files[path] += f"    if os.getenv('{flag}'):\n    {LOAD[:-1]}  # {function} {flag}\n"
            files[path] += f"if __name__ == '__main__':\n    {function}()\n"
    with tempfile.TemporaryDirectory() as folder:
        findings = Project(Path(folder)).write(files).scan(merge=False).findings
    return {
        one.fingerprint: (one.path, *re.findall(r"# (\w+) (\w+)", files[one.path].split("\n")[one.line - 1])[0])
        for one in findings
    }


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.lists(FAULTS, min_size=2, max_size=6, unique=True))
def test_alike_faults_stay_distinct_and_an_added_one_takes_no_identity(faults):
    before, after = identities(faults[1:]), identities(faults)
    assert sorted(after.values()) == sorted(faults)
    assert all(after[name] == before[name] for name in before.keys() & after.keys())
    unlike = {name for name, fault in before.items() if fault[1] != faults[0][1]}
    assert unlike <= after.keys()


def test_other_code_is_another_finding():
    assert fingerprints_of({"train.py": script(OTHER_LOAD)}) != [RELEASED]


def test_lines_that_nothing_tells_apart_are_numbered():
    assert len(set(fingerprints_of({"train.py": script(LOAD * 4)}))) == 4


def test_the_call_chain_is_left_out():
    indirect = script().replace("    main()", "    (lambda: main())()")
    assert fingerprints_of({"train.py": indirect}) == [RELEASED]
