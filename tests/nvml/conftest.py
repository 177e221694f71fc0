import ctypes
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pynvml
import pytest

from tests.nvml.machine import Machine

DRIVERS = {
    "current": ["-DLIST_VERSION=3"],
    "early-535": ["-DLIST_VERSION=3", "-DWIDE_LAYOUT"],
    "version-2": ["-DLIST_VERSION=2"],
    "version-1": ["-DLIST_VERSION=1"],
}


@pytest.fixture(scope="session")
def compile_driver(tmp_path_factory):
    if not shutil.which("gcc") and not os.environ.get("CI"):
        pytest.skip("the stand-in NVML library needs gcc")

    @cache
    def compiled(driver):
        library = tmp_path_factory.mktemp(driver) / "libnvidia-ml.so.1"
        source = Path(__file__).with_name("stand_in.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", *DRIVERS[driver], "-o", library, source], check=True)
        return library

    return compiled


@pytest.fixture
def driver():
    return "current"


@pytest.fixture
def machine(driver, compile_driver, tmp_path, monkeypatch):
    """A machine with no cards yet. The binding in this process talks to it, as does a child given its environment."""
    # A copy is loaded anew, with none of an earlier test's state.
    (tmp_path / "driver").mkdir()
    library = Path(shutil.copy(compile_driver(driver), tmp_path / "driver"))
    machine = Machine(tmp_path / "driver/machine.txt", library)
    monkeypatch.setenv("STAND_IN_MACHINE", machine.environment["STAND_IN_MACHINE"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library)))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr("platform.release", lambda: "6.8.0-generic")
    return machine
