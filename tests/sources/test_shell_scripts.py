"""The words that the scan gives a command are those that bash passes."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.model.finding import Location
from auditor.pipeline.scanning import scan
from auditor.sources.launch.finding import find_launches, launches_in
from auditor.sources.launch.slurm import request_of
from auditor.sources.launch.words import UNKNOWN
from auditor.sources.project import Project
from auditor.sources.settings import Settings

PRINTS_ITS_WORDS = '#!/bin/bash\nprintf "%s\\0" "$PWD" "$@" >> "$RECORD"\nprintf "\\1" >> "$RECORD"\n'
IN_A_STRING = r'''submit "torchrun train.py --data "{\"a\": 1}" --b"'''
# Runs its command once for each of two nodes.
SRUN = '#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nfor n in 0 1; do SLURM_NODEID=$n "$@"; done\n'


def read(root, name="run.sh"):
    return [launch for _, launch in launches_in(Project(root, Settings()), root / name)]


def run_in_bash(root):
    """The folder and the words of each call of `python` or `torchrun`."""
    (root / "bin").mkdir()
    for name, text in {"python": PRINTS_ITS_WORDS, "torchrun": PRINTS_ITS_WORDS, "srun": SRUN}.items():
        (root / "bin" / name).write_text(text)
        (root / "bin" / name).chmod(0o755)
    environment = {"PATH": f"{root}/bin:{os.defpath}", "RECORD": str(root / "record"), "SLURM_NODEID": "0"}
    subprocess.run(["bash", "run.sh"], cwd=root, env=environment, check=True, timeout=60)
    calls = [call.split("\0")[:-1] for call in (root / "record").read_text().split("\1")[:-1]]
    return [(os.path.relpath(folder, root), words) for folder, *words in calls]


SCRIPTS = {
    "quotes": r"""python train.py "a b" 'c "d"' e\ f "" "\$g \" \n" --h='i'"j"k é""",
    "continuations": 'python train.py \\\n  --a=1\\\n  --b "c \\\n d" 2>&1 --e | cat\n',
    "split_word": "python train.py --a=b\\\nc --d",
    "blank_line_after_a_continuation": "python train.py --a \\\n\npython train.py --b",
    "comment_after_a_continuation": "python train.py --a \\\n  # --b\npython train.py --c",
    "variables": 'A="1  2"; B=; export C=x$A\npython train.py $A "$A" $B "$B" ${C}y "$A $C" $A$A',
    "defaults": ': ${A:=3}; B=\npython train.py ${N:-8} $A ${B:-4} ${B-5} ${A:+--on} ${M:+--off}'
    ' ${X:-${Y:-"a b"}} ${1:-7}',
    "tested_default": 'if [ -z "$N" ]; then N=2; fi\n[[ -n $M ]] || M=3\npython train.py $N $M',
    "appending": 'A="--a 1"\nA+=" --b 2"\nA="$A --c"\npython train.py $A',
    "arrays": 'A=(--a "1 2"  # why\n --b)\nA+=(c); E=()\npython train.py "${A[@]}" ${A[@]} "${A[*]}"'
    ' ${A[1]} ${#A[@]} "${E[@]}"',
    "arithmetic": "A=4; B=$((A * 2 + 1))\npython train.py $B $(($B / 2)) $((-7 % A)) $[A-1] $(expr $A \\* 2)",
    "patterns": "A=a/b/c.tar.gz\npython train.py ${A%.*} ${A%%.*} ${A#*/} ${A##*/} ${A//./-} ${A/b/x} $(basename $A)",
    "branches": 'M=b; N=2\nif [ $M = a ]; then X=1; elif [[ $N -gt 1 ]]; then X=2; else X=3; fi\n'
    'case $M in a) Y=1;; b|c) Y=2;; *) Y=3;; esac\n[ "$M" != b ] && X=9\npython train.py $X $Y',
    "compound_tests": 'A=1; B=2\nif [[ $A == 1 && $B == 3 ]]; then X=1; else X=2; fi\n'
    'if (( B > A )); then Y=1; else Y=2; fi\n'
    'ON=true\nif $ON; then Z=1; fi\npython train.py $X $Y $Z',
    "own_options": 'N=1\nwhile [ $# -gt 0 ]; do case $1 in -n) N=$2; shift;; esac; shift; done\n'
    'python train.py $N "$@"',
    "functions": 'N=1\ngo() { local N=$1; shift; python train.py $N "$@"; }\ngo 2 "a b" c\npython train.py $N',
    "in_a_variable": 'CMD="python train.py \\\n  --a \'b c\'"\n$CMD\neval "$CMD --d"\nbash -ec "$CMD"',
    "exported": "export A=1; B=2\nC=3 bash -c 'python train.py $A ${B:-unset} $C $1' _ x",
    "here_document": 'A=1\nread -r -d "" CMD << END\npython train.py --a $A \\\n  --b\nEND\n$CMD\n'
    "MORE=$(cat <<END\n--c $A\nEND\n)\npython train.py $MORE",
    "other_scripts": 'source inner/settings.sh\nbash inner/start.sh $SET "b c"',
    "folders": '(cd inner && python ../train.py)\npushd inner > /dev/null; popd > /dev/null\npython train.py\n'
    'HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"\ncd "$HERE/inner"\npython ../train.py',
    "wrappers": "env A=1 nohup python -u train.py --a > /dev/null 2>&1 &\nwait\ntime python train.py --b\n"
    "exec python train.py",
}  # fmt: skip
OTHER_FILES = {"train.py": "", "inner/settings.sh": "SET=a\n", "inner/start.sh": 'python train.py "${@:2}" $1 $#\n'}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_words_are_those_that_bash_passes(tree, name):
    root = tree({**OTHER_FILES, "run.sh": SCRIPTS[name] + "\n"})

    real = [(folder, words[2 if words[0] == "-u" else 1 :]) for folder, words in run_in_bash(root)]

    assert [(launch.folder, [word.text for word in launch.arguments]) for launch in read(root)] == real


@pytest.mark.parametrize(
    "command",
    [
        "srun torchrun --node_rank $SLURM_NODEID train.py",
        'srun bash -c "torchrun --node_rank $SLURM_NODEID train.py"',
        r'srun bash -c "torchrun --node_rank \$SLURM_NODEID train.py"',
        "srun -l bash -c 'torchrun --node_rank $SLURM_NODEID train.py'",
        "export R=$SLURM_NODEID\nsrun bash -c 'torchrun --node_rank $R train.py'",
        "C='torchrun --node_rank $SLURM_NODEID train.py'\nsrun bash -c \"$C\"",
        "C='torchrun --node_rank $SLURM_NODEID train.py'\neval srun $C",
        "srun bash node.sh",
        "srun bash node.sh $SLURM_NODEID",
    ],
)
def test_a_rank_is_expanded_once_just_when_every_node_gets_the_same(tree, command):
    root = tree({"train.py": "", "run.sh": command, "node.sh": "torchrun --node_rank ${1:-$SLURM_NODEID} train.py"})

    ranks = [words[1] for _, words in run_in_bash(root)]

    [rank] = [launch.option("node_rank") for launch in read(root)]
    assert (rank.variable, ranks) == ("SLURM_NODEID", ["0", "0"] if rank.expanded_once else ["0", "1"])


@pytest.mark.parametrize(
    "script",
    [
        "python train.py $(nproc)",
        "python train.py $1",
        "if [ -d data ]; then N=1; else N=2; fi\npython train.py $N",
        "N=1\nfor file in *; do N=$((N + 1)); done\npython train.py $N",
        "N=1\nfor file in *; do ((N++)); done\npython train.py $N",
        "for N in 1 2; do python train.py $N; done",
        "N=1\nread N\npython train.py $N",
        "python train.py ${SLURM_JOB_ID:-0}",
    ],
)
def test_what_only_a_run_would_tell_is_unknown(tree, script):
    [launch] = read(tree({"train.py": "", "run.sh": script}))
    assert [word.text for word in launch.arguments] == [UNKNOWN]


def test_a_value_is_placed_where_it_is_written(tree):
    script = 'source sizes.sh\nCMD="torchrun --nproc-per-node=$N \\\n  train.py --é ${B:-32}"\nsrun bash -c "$CMD"\n'
    [launch] = read(tree({"train.py": "", "sizes.sh": "\nN='16'\n", "run.sh": script}))

    assert launch.location == Location("run.sh", 4, 14, 4, 20)
    assert launch.option("nproc_per_node").location == Location("sizes.sh", 2, 4, 2, 6)
    assert [word.location for word in launch.arguments] == [
        Location("run.sh", 3, 12, 3, 15),
        Location("run.sh", 3, 21, 3, 23),
    ]


def test_paths_are_given_from_the_folder_of_the_command(tree):
    script = (
        'D=$(dirname "$(readlink -f "$0")")\ncd $D/..\nfabric run --devices 2 src/train.py --strategy=ddp --c=$D/c.json'
    )
    [launch] = read(tree({"src/train.py": "", "jobs/run.sh": script}), "jobs/run.sh")

    assert (launch.launcher, launch.script, launch.folder, launch.processes) == ("fabric", "src/train.py", ".", 2)
    assert ([word.text for word in launch.arguments], launch.option("strategy").text) == (["--c=jobs/c.json"], "ddp")


@pytest.mark.parametrize(
    ("head", "starter", "expected"),
    [
        ("#SBATCH -N 2 --ntasks-per-node=4 # why\n#SBATCH --gres=gpu:a100:4", "srun", (2, 8, "4")),
        ("#SBATCH --nodes=2\n#SBATCH -n8 -G 16", "srun --mpi pmix -u", (2, 8, "8")),
        ("#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=4", "srun -n1", (1, 1, None)),
        ("#SBATCH --nodes=2\n##SBATCH --nodes=3\nset -e\n#SBATCH --nodes=4", "srun", (2, 2, None)),
        ("#SBATCH --ntasks=8", "srun", (None, 8, None)),
        ("", "mpirun -np 4 --mca btl tcp -x A=1", (None, 4, None)),
    ],
)
def test_what_a_request_comes_to(tree, head, starter, expected):
    [launch] = read(tree({"train.py": "", "run.sh": f"#!/bin/bash\n{head}\n{starter} python train.py\n"}))
    asked = request_of(launch)
    assert (asked.node_count, asked.task_count, asked.gpus_per_node and asked.gpus_per_node.text) == expected


def test_the_options_of_sbatch_outrank_the_script(tree):
    job = "#SBATCH --nodes=1\nsrun torchrun --nnodes $SLURM_NNODES --nproc_per_node $1 train.py\n"
    root = tree({"train.py": "", "job.slurm": job, "run.sh": "sbatch --nodes 3 job.slurm 2\n"})
    assert [(launch.processes, launch.several_nodes) for launch in read(root)] == [(6, True)]


def test_a_placeholder_in_a_readme_stands_for_the_scripts_below_it(tree):
    command = "```bash\naccelerate launch --num_processes {N} path_to_script.py\n```\n"
    scripts = ["examples/a.py", "examples/deep/b.py", "tools/c.py", "recipes/d.py"]
    pages = {"README.md": command, "examples/README.md": command, "docs/use.md": "`torchrun recipes/<name>.py`"}
    root = tree({**dict.fromkeys(scripts, ""), **pages})

    found = find_launches(Project(root, Settings()), [root / name for name in scripts], plain=True)

    assert [[(launch.origin, launch.presumed) for launch in each] for each in found.values()] == [
        [("examples/README.md", True)],
        [("examples/README.md", True)],
        [],
        [("docs/use.md", True)],
    ]


PIECES = [
    *("torchrun ", "python ", "train.py ", "srun ", "bash -c ", "eval ", "sbatch ", "mpirun ", "source run.sh"),
    *("$A", "${A", "$((", "$(", "<<E\n", "\nE\n", "if ", "; then ", "; fi", "case ", " in ", "f() {", "f", "cd "),
    *("A=", "A+=", "for ", "#SBATCH ", "--nodes", "shift ", "export ", "[@]", ":-", "1", "²"),
    *" \n\\\"'`$(){}[]#=/;|&%-\0",
]  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("noise")


@settings(derandomize=True, max_examples=250, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_can_be_read_and_its_places_are_inside_it(folder, noise):
    text = f"torchrun train.py\n{noise}"
    (folder / "run.sh").write_text(text)

    launches = read(folder)

    lines = text.split("\n")
    places = [one.location for launch in launches for one in (launch, *launch.arguments)]
    assert launches
    assert all(at.path == "run.sh" and at.column <= len(lines[at.line - 1]) + 1 for at in places)


@pytest.mark.parametrize("line", ['A="$A$A"', 'A+=("${A[@]}")', "A+=$A", 'A="eval $A; eval $A"; $A'])
def test_a_value_that_keeps_doubling_is_given_up(tree, line):
    [launch] = read(tree({"train.py": "", "run.sh": "A=x\n" + f"{line}\n" * 60 + "torchrun train.py\n"}))
    assert launch.script == "train.py"


@pytest.mark.parametrize(
    ("text", "lines"), [('set -e\nA="--a\ntorchrun $A train.py\n', 1), ("torchrun train.py \\", 0), (IN_A_STRING, 0)]
)
def test_a_script_that_bash_could_not_read_does_not_look_clean(tree, text, lines):
    root = tree({"run.sh": text})
    gaps = scan([root], root=root, jobs=1).gaps
    assert len(gaps) == lines
    assert all("the shell syntax at run.sh:" in gap for gap in gaps)
