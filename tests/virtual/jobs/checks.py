"""Runs a job's `check_` functions in order and leaves their outcomes in a file, so that one run serves many tests."""

import json
import os
import traceback
import warnings
from pathlib import Path


def raises(text, call):
    try:
        call()
    except (RuntimeError, AssertionError) as error:
        return text in str(error)
    return False


def run_checks(namespace):
    warnings.simplefilter("ignore")
    outcomes = {}
    for name, check in [(name, value) for name, value in namespace.items() if name.startswith("check_")]:
        try:
            check()
            outcomes[name] = None
        except Exception:
            outcomes[name] = traceback.format_exc()
        Path("out", f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(outcomes))
