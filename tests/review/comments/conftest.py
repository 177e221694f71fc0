import os

import pytest

from tests.review.comments.fake_github import FakeGitHub
from tests.review.comments.fake_gitlab import FakeGitLab
from tests.review.comments.fake_host import Repository
from tests.review.comments.job import Job


@pytest.fixture(autouse=True)
def no_inherited_ci(monkeypatch):
    """These tests may themselves run in CI, and must never reach its host, directly or through a proxy."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GITLAB_", "GH_", "CI_", "GIT_", "AUDIT_REVIEW_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "files")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def repository(no_inherited_ci, tmp_path):
    return Repository(tmp_path / "model", dict(os.environ))


@pytest.fixture
def serve(repository):
    hosts = []

    def start(kind):
        hosts.append(kind(repository))
        return hosts[-1]

    yield start
    for host in hosts:
        host.close()
    assert [crash for host in hosts for crash in host.crashes] == []


@pytest.fixture(params=[FakeGitHub, FakeGitLab], ids=["github", "gitlab"])
def host(request, serve):
    return serve(request.param)


@pytest.fixture
def job(host, tmp_path):
    return Job(host, tmp_path)
