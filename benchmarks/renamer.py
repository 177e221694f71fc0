"""Gives a project's own functions, methods, attributes and variables meaningless names. No line moves.

A name stays if something other than the project's Python may depend on it: a library, a string or a config.
"""

import ast
import builtins
import contextlib
import hashlib
import re
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import libcst as cst

LIBRARIES = (
    "torch/nn", "torch/optim", "torch/utils/data", "torch/distributed/fsdp", "torch/autograd", "torch/amp",
    "lightning", "accelerate", "torchmetrics", "peft", "deepspeed/runtime", "transformers/trainer*.py",
    "transformers/training_args.py", "transformers/*_utils*.py", "torch/__init__.py", "torch/_C/*.pyi",
    "torch/distributed/*.py", "torch/cuda", "numpy/__init__.pyi",
)  # fmt: skip
# A project's folder of such a name does not hide the library.
FRAMEWORKS = {pattern.partition("/")[0] for pattern in LIBRARIES}
# Their subclasses' own attributes mean nothing to torch.
PLAIN_BASES = {"object", "Module", "Dataset", "IterableDataset", "ABC"}
_DEFINED = re.compile(r"(?:\bdef |\bclass |\bself\.)(\w+)|^ *(\w+) *[:=]", re.M)
_WORD = re.compile(r"[A-Za-z_][\w-]*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def rename_project(root: Path) -> int:
    """In place. Gives the number of names that changed."""
    trees = {}
    for file in root.rglob("*.py"):
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            trees[file] = ast.parse(file.read_bytes())
    project, changed = _Project(root, trees), set()
    for file, tree in trees.items():
        renamer = _Renamer(project, project.variables_of(tree))
        file.write_bytes(cst.parse_module(file.read_bytes()).visit(renamer).bytes)
        changed |= renamer.changed
    return len(changed)


class _Project:
    def __init__(self, root: Path, trees: dict[Path, ast.Module]) -> None:
        nodes = [node for tree in trees.values() for node in ast.walk(tree)]
        modules = {part for file in trees for part in file.relative_to(root).with_suffix("").parts}
        imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        own = {one for one in imports if getattr(one, "level", 0) or _package_of(one) in modules - FRAMEWORKS}
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]

        # What a call, a string or another kind of file may name.
        self.spelt = {node.arg for node in nodes if isinstance(node, ast.keyword)} | set(_words(root, nodes))
        starred = {(getattr(one, "module", None) or "").rpartition(".")[2] for one in own if one.names[0].name == "*"}
        exported = (tree for file, tree in trees.items() if {file.stem, file.parent.name} & starred)
        self.shared = {name for tree in exported for name in _bound_at_the_top(tree)}
        self.shared |= {alias.name for one in own for alias in one.names}
        namespaces, libraries = modules | _aliases(own), _aliases(set(imports) - set(own))
        self.shared |= {one.attr for one in attributes if _last_name(one.value) in namespaces}

        members = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        members |= {one.attr for one in attributes if isinstance(one.ctx, ast.Store) and _is_self(one.value)}
        outside = {alias.name for one in imports if one not in own for alias in one.names}
        outside |= {part for one in imports for part in (getattr(one, "module", None) or "").split(".")}
        outside |= {one.attr for one in attributes if _root_of(one) in libraries}
        plain = PLAIN_BASES | {one.name for one in classes}
        derived = [one for one in classes if any(_last_name(base) not in plain for base in one.bases)]
        exposed = {one.attr for one in attributes if not _is_self(one.value)}
        exposed |= {getattr(node, "attr", getattr(node, "name", "")) for one in derived for node in ast.walk(one)}
        kept = self.spelt | modules | outside | _defined_in(("torch/nn/modules/module.py",)) | _standard_names()
        self.members = {name for name in members - kept - (exposed & _defined_in(LIBRARIES)) if name[:2] != "__"}

    def variables_of(self, tree: ast.Module) -> set[str]:
        """Those that only this file knows."""
        nodes = list(ast.walk(tree))
        bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        bound |= {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        kept = {
            "self",
            "cls",
            *dir(builtins),
            *_aliases(node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)),
        }
        kept |= {name for node in nodes if isinstance(node, ast.ClassDef) for name in _bound_at_the_top(node)}
        defined = {node.name for node in tree.body if isinstance(node, _DEFINITIONS)}
        kept |= (_bound_at_the_top(tree) & self.shared) | (defined & self.spelt)
        if any(isinstance(node, ast.alias) and node.name == "*" for node in nodes):
            kept |= self.shared
        return {name for name in bound - kept if name[:2] != "__"}


class _Renamer(cst.CSTTransformer):
    def __init__(self, project: _Project, variables: set[str]) -> None:
        self.changed: set[str] = set()
        self._project = project
        # For each enclosing function, the bare names that change in it.
        self._bare = [variables | project.members]

    def visit_FunctionDef(self, node: cst.FunctionDef | cst.Lambda) -> None:
        parameters = {one.name.value for one in (*node.params.params, *node.params.kwonly_params)}
        self._bare.append(self._bare[-1] - (parameters & self._project.spelt))

    def leave_FunctionDef(self, original: cst.FunctionDef, updated: cst.FunctionDef) -> cst.FunctionDef:
        self._bare.pop()
        return updated.with_changes(name=self._named(original.name, self._bare[-1]))

    visit_Lambda = visit_FunctionDef

    def leave_Lambda(self, original: cst.Lambda, updated: cst.Lambda) -> cst.Lambda:
        self._bare.pop()
        return updated

    def leave_Name(self, original: cst.Name, updated: cst.Name) -> cst.Name:
        return self._named(original, self._bare[-1])

    def leave_Attribute(self, original: cst.Attribute, updated: cst.Attribute) -> cst.Attribute:
        return updated.with_changes(attr=self._named(original.attr, self._project.members))

    def leave_Arg(self, original: cst.Arg, updated: cst.Arg) -> cst.Arg:
        return updated.with_changes(keyword=original.keyword)

    def leave_Param(self, original: cst.Param, updated: cst.Param) -> cst.Param:
        # A default is evaluated outside its function.
        outer = _Renamer(self._project, set())
        outer._bare = [self._bare[-2]]
        return updated.with_changes(default=original.default and original.default.visit(outer))

    def leave_ImportFrom(self, original: cst.ImportFrom, updated: cst.ImportFrom) -> cst.ImportFrom:
        return updated.with_changes(module=original.module)

    def leave_ImportAlias(self, original: cst.ImportAlias, updated: cst.ImportAlias) -> cst.ImportAlias:
        name = self._named(original.name, self._project.members) if isinstance(original.name, cst.Name) else None
        return updated.with_changes(name=name or original.name)

    def _named(self, name: cst.Name, changing: set[str]) -> cst.Name:
        if name.value not in changing:
            return name
        self.changed.add(name.value)
        private = "_" * name.value.startswith("_")
        return name.with_changes(value=f"{private}x{hashlib.sha256(name.value.encode()).hexdigest()[:8]}")


def _words(root: Path, nodes: list[ast.AST]) -> Iterator[str]:
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    texts = [text for text in texts if " " not in text]
    others = (file for suffix in ("yaml", "yml", "json", "toml", "sh", "ipynb") for file in root.rglob(f"*.{suffix}"))
    texts += (file.read_text(errors="replace") for file in others if file.is_file())
    return (word.replace("-", "_") for text in texts for word in _WORD.findall(text))


@cache
def _defined_in(patterns: tuple[str, ...], folder: str = "purelib") -> set[str]:
    found = (path for pattern in patterns for path in Path(sysconfig.get_path(folder)).glob(pattern))
    files = (file for path in found for file in (path.rglob("*.py") if path.is_dir() else [path]))
    return {"".join(groups) for file in files for groups in _DEFINED.findall(file.read_text(errors="replace"))}


def _standard_names() -> set[str]:
    common = ("logging/__init__.py", "pathlib*", "argparse.py", "threading.py", "queue.py", "_pyio.py", "json")
    return _defined_in(common, "stdlib") | {name for one in (builtins, str, list, dict, set) for name in dir(one)}


def _bound_at_the_top(scope: ast.Module | ast.ClassDef) -> set[str]:
    names, pending = set(), list[ast.AST](scope.body)
    while pending:
        node = pending.pop()
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return names


def _aliases(imports: Iterable[ast.Import | ast.ImportFrom]) -> set[str]:
    return {alias.asname or alias.name.partition(".")[0] for one in imports for alias in one.names}


def _package_of(statement: ast.Import | ast.ImportFrom) -> str:
    return (getattr(statement, "module", None) or statement.names[0].name).partition(".")[0]


def _is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _root_of(node: ast.expr) -> str:
    return _root_of(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
