"""Lists all the packages that a job imports and its environment lacks. Python itself stops at the first."""

import ast
import json
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.dryrun.plan import Plan
from auditor.model.probe_events import Failed
from auditor.probe.file_names import native
from auditor.probe.shared_names import SERVED_PACKAGES

# Looking for a top-level package runs none of its code.
_QUESTION = """
import importlib.util, json, sys
print(json.dumps([name for name in sys.argv[1:] if name not in sys.modules and not importlib.util.find_spec(name)]))
"""
_MAIN_GUARD = "__name__ == '__main__'"


@dataclass(frozen=True)
class MissingPackages:
    needed: list[str]
    # Those that are imported only under a test, or in a function that may not be called.
    maybe_needed: list[str]


def missing_packages(plan: Plan, failure: Failed | None) -> MissingPackages:
    running = [frame.path for frame in (failure.frames if failure else ()) if frame.user]
    starts = [plan.root / native(path) for path in (plan.job.path, *running) if path]
    folders = _own_folders(plan, starts, failure.import_path if failure else ())
    needed = _imported(starts, folders, surely=True)
    missing = _lacking(_imported(starts, folders, surely=False), plan)
    missing -= SERVED_PACKAGES.keys() if plan.card else set()
    return MissingPackages(sorted(missing & needed), sorted(missing - needed))


def _own_folders(plan: Plan, starts: Sequence[Path], import_path: Sequence[str]) -> list[Path]:
    """Where the project's modules may be found. The job may have failed before it put them all on its path."""
    given = (plan.cwd / folder for folder in import_path)
    folders = [plan.root / "src", *given, *(folder for start in starts for folder in start.parents)]
    root = plan.root.resolve()
    inside = (folder for folder in map(Path.resolve, folders) if folder.is_relative_to(root))
    installed = Path(plan.interpreter.executable).parents[1].resolve() / "lib"
    return [folder for folder in dict.fromkeys(inside) if not folder.is_relative_to(installed)]


def _imported(starts: Sequence[Path], folders: Sequence[Path], *, surely: bool) -> set[str]:
    """The top-level names that these files import, directly or through others, and that are not the project's."""
    names: set[str] = set()
    seen, pending = set(starts), list(starts)
    while pending:
        file = pending.pop()
        for level, parts in _imports_of(file, surely=surely):
            bases = list(file.parents[level - 1 : level]) if level else folders
            own = [found for base in bases for found in _files_of(base, parts)]
            if not own and not level:
                names.add(parts[0])
            pending += [found for found in own if found not in seen]
            seen.update(own)
    return names


def _files_of(base: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Importing a module runs the packages above it too."""
    for length in range(1, len(parts) + 1):
        stem = base.joinpath(*parts[:length])
        yield from filter(Path.is_file, (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))


def _imports_of(file: Path, *, surely: bool) -> Iterator[tuple[int, list[str]]]:
    try:
        pending: list[ast.AST] = [ast.parse(file.read_bytes())]
    except (OSError, SyntaxError, ValueError):
        return
    while pending:
        match node := pending.pop():
            case ast.Import():
                yield from ((0, alias.name.split(".")) for alias in node.names)
            case ast.ImportFrom():
                module = node.module.split(".") if node.module else []
                yield from ((node.level, [*module, alias.name]) for alias in node.names)
            case ast.Try() if node.handlers:
                # The job expects that these may be absent.
                continue
            case ast.If() if ast.unparse(node.test).endswith("TYPE_CHECKING"):
                pending += node.orelse
            case ast.If() if ast.unparse(node.test) == _MAIN_GUARD:
                pending += node.body
            case ast.If() | ast.Match() | ast.FunctionDef() | ast.AsyncFunctionDef() if surely:
                continue
            case _:
                pending += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))


def _lacking(names: Collection[str], plan: Plan) -> set[str]:
    command = [plan.interpreter.executable, "-c", _QUESTION, *names]
    try:
        # `-c` puts the current folder on the path, and the question must not import the user's modules.
        answer = subprocess.run(command, capture_output=True, cwd="/", env=plan.environ, timeout=60, check=True)
        return set(json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return set()
