"""Reads the config files that no line of Python names."""

from pathlib import Path

from auditor.analysis.interpreter.machine import Machine


def begin(m: Machine) -> None:
    """Those that the job's launch commands give to their launcher."""


def read_alone(m: Machine, file: Path) -> bool:
    """One that no job uses. False if it does not look like a training config."""
    return False
