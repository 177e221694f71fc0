import textwrap

import pytest


@pytest.fixture
def tree(tmp_path):
    """Writes files, given by name and content, under a fresh root, and returns the root."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return tmp_path

    return write
