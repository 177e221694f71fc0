"""What `make test` installs beside the Python packages."""

import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def missing(reason):
    """Skip for want of a tool, except in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
