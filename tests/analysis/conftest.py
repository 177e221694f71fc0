from textwrap import dedent

import pytest

from auditor.pipeline.scanning import scan


@pytest.fixture
def scanned(tmp_path):
    """Writes a project and scans `paths`, or all of it."""

    def run(files, *paths, **options):
        for name, text in ({"train.py": files} if isinstance(files, str) else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(text))
        return scan([tmp_path / path for path in paths or ["."]], root=tmp_path, **options)

    return run
