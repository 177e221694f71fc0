import pytest

pytest.register_assert_rewrite("tests.dryrun.faults")

from tests.dryrun.faults import Site  # noqa: E402


@pytest.fixture
def site_with(tmp_path):
    """Makes a `Site` for a script. A test that fails leaves no process either."""
    sites = []

    def make(source, **names):
        sites.append(Site(tmp_path, source, **names))
        return sites[-1]

    yield make
    for site in sites:
        site.end_processes()
