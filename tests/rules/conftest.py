from pathlib import Path

import pytest

from auditor.sources.python.store import ModuleStore, default_cache_dir

FEWEST_TO_GAIN = 50


@pytest.fixture(scope="session", autouse=True)
def parsed_fixtures(request, private_cache):
    """Starting a parser is most of a small scan, so one parser reads every fixture into the cache."""
    if request.session.testscollected >= FEWEST_TO_GAIN:
        with ModuleStore(default_cache_dir()) as store:
            store.preload((Path(__file__).parents[2] / "fixtures").rglob("*.py"))
