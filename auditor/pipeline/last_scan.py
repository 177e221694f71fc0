"""Remembers which scripts were last scanned from a folder, so that a bare `audit dryrun` can run them."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from auditor.model.audit import Audit
from auditor.sources.cache import default_cache_dir


def remember(audit: Audit, root: Path, cwd: Path) -> None:
    training = [job for job in audit.jobs if job.trains]
    scripts = [str(root / job.path) for job in training or audit.jobs]
    with contextlib.suppress(OSError):  # without a cache the dry run looks for entry points itself
        record = _record(cwd)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(scripts), encoding="utf-8")


def last_scanned(cwd: Path) -> list[Path]:
    try:
        scripts = [Path(script) for script in json.loads(_record(cwd).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []
    return [script for script in scripts if script.is_file()]


def _record(cwd: Path) -> Path:
    return default_cache_dir() / "last-scan" / f"{hashlib.sha256(os.fsencode(cwd.resolve())).hexdigest()}.json"
