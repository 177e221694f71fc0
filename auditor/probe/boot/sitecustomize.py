"""Starts the probe in each Python process of the job, then runs the `sitecustomize` that this one hides."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

# The auditor need not be installed here, and the job may have an `auditor` package of its own.
PACKAGE = "_training_auditor_probe"
HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe() -> None:
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(os.path.dirname(HERE), "__init__.py"))
    if spec:
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
        importlib.import_module(PACKAGE + ".startup").start()


def _run_hidden_sitecustomize() -> None:
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    try:
        # A launch script may call an older Python for a side task.
        if sys.hexversion >= 0x030A0000 and "AUDIT_PROBE" in os.environ:
            _start_probe()
    finally:
        _run_hidden_sitecustomize()
