"""Remembers which scripts were last scanned from a folder, so that a bare `audit dryrun` can run them."""

import json
import os
from pathlib import Path

from auditor.model.audit import Audit
from auditor.sources.files.cache import Shelf, default_cache_dir
from auditor.sources.files.read_log import digest


def remember(audit: Audit, root: Path, cwd: Path) -> None:
    training = [job for job in audit.jobs if job.trains]
    scripts = [str(root / job.path) for job in training or audit.jobs]
    shelf = _shelf()
    shelf.put(_key(cwd), json.dumps(scripts).encode())
    shelf.prune()


def last_scanned(cwd: Path) -> list[Path]:
    """Empty without a cache, and then the dry run looks for entry points itself."""
    scripts = map(Path, json.loads(_shelf().get(_key(cwd)) or b"[]"))
    return [script for script in scripts if script.is_file()]


def _shelf() -> Shelf:
    return Shelf(default_cache_dir(), "last-scan")


def _key(cwd: Path) -> str:
    return digest(os.fsencode(cwd.resolve()))
