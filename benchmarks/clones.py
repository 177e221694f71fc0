"""Scans pinned commits of public repositories, from clones that the user supplies. Nothing in them is run."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import renamer

from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.review.changes import export

CHECKOUT = Path(__file__).parents[1]
RESULTS = CHECKOUT / "build" / "real-code"
PACKAGES = {"auditor": "auditor", "auditor_rules": "rules", "auditor_templates": "templates"}


class Repository(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    commit: str
    paths: tuple[str, ...] = (".",)
    # Whether its findings were read while the rules were being written.
    development: bool = True


class FixCommit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rule: str
    repository: str
    parent: str
    fix: str
    path: str
    entry: str
    lines: tuple[tuple[int, int], ...]
    # What it was used for: see the manual's page on benchmarks.
    group: Literal["development", "check", "mined", "held out"]


def repositories(listed_in: str = "repositories.toml") -> list[Repository]:
    text = (CHECKOUT / "benchmarks" / "pinned" / listed_in).read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Repository]])["repository"]


def fix_commits() -> list[FixCommit]:
    text = (CHECKOUT / "benchmarks" / "pinned" / "fix_commits.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[FixCommit]])["commit"]


def clone_of(clones: Path, repository: str) -> Path:
    folder = clones / repository.replace("/", "+")
    if not folder.is_dir():
        raise UsageError(f"there is no clone of {repository} at {folder}")
    return folder / "repo" if (folder / "repo").is_dir() and not (folder / ".git").exists() else folder


@dataclass
class Scanner:
    """The auditor whose source is in `tree`. Results are kept by the content of that source."""

    tree: Path
    clones: Path

    def scan(self, repository: str, commit: str, paths: tuple[str, ...], *, renamed: bool = False) -> Audit:
        how = Path(renamer.__file__).read_text() if renamed else ""
        key = hashlib.sha256(json.dumps([commit, paths, how]).encode()).hexdigest()[:16]
        saved = RESULTS / self._digest / f"{key}.json"
        if not saved.exists():
            result = self._run(repository, commit, paths, renamed=renamed)
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_bytes(result)
        return msgspec.json.decode(saved.read_bytes(), type=Audit)

    def _run(self, repository: str, commit: str, paths: tuple[str, ...], *, renamed: bool) -> bytes:
        with tempfile.TemporaryDirectory(prefix="audit-real-code-") as scratch:
            root = Path(scratch, "trees", repository.partition("/")[2])
            export(clone_of(self.clones, repository), commit, root, partial=True)
            if renamed:
                renamer.rename_project(root)
            for package, folder in PACKAGES.items():
                Path(scratch, package).symlink_to(self.tree / folder)
            present = [path for path in paths if (root / path).exists()]
            # -P keeps the scanned tree off the import path.
            command = [sys.executable, "-P", "-m", "auditor", "scan", *present, "--root", ".", "--format", "json"]
            environment = os.environ | {"PYTHONPATH": scratch}
            done = subprocess.run(command, cwd=root, env=environment, capture_output=True, check=False)
        if done.returncode not in (0, 1, 3):
            raise UsageError(f"the scan of {repository} at {commit[:10]} failed: {done.stderr.decode().strip()}")
        return done.stdout

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for file in sorted(file for folder in PACKAGES.values() for file in (self.tree / folder).rglob("*")):
            if file.suffix in (".py", ".pystub"):
                digest.update(file.relative_to(self.tree).as_posix().encode() + file.read_bytes())
        return digest.hexdigest()[:16]
