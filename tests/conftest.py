import signal

import pytest


def pytest_configure():
    """A shell's background job ignores SIGINT, and `nohup` SIGHUP. Every process that a test starts would too."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        # Unlike SIG_IGN, a handler is not inherited.
        signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUDIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_collection_modifyitems(items):
    """The files that start real jobs go first, so that the workers end together on short ones."""
    slow = ("witness", "virtual", "stand_ins", "estimate", "dryrun", "hooks", "probe", "nvml")
    items.sort(key=lambda item: slow.index(item.path.parent.name) if item.path.parent.name in slow else len(slow))
