import multiprocessing
import sys

import psutil
import pytest

from auditor.sources.python.store import ModuleStore, Unreadable, default_cache_dir


def children():
    return set(psutil.Process().children())


def value_in(store, path):
    return store.load(path).body[0].value.value


@pytest.fixture
def cached(tree):
    """A root whose a.py is in the cache."""
    root = tree({"a.py": "x = 1234"})
    with ModuleStore(root / "cache") as store:
        store.load(root / "a.py")
    return root


def test_the_cache_goes_by_content_and_needs_no_worker(cached, tree):
    tree({"copy.py": "x = 1234", "a.py": "x = 5678"})
    before = children()
    with ModuleStore(cached / "cache") as store:
        assert value_in(store, cached / "copy.py") == 1234
        assert children() == before
        assert value_in(store, cached / "a.py") == 5678
        assert len(children() - before) == 1
    assert children() == before


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:20], lambda data: data.replace(b",1234]", b",1235]"), lambda data: b"\xff" + b"[" * 9999],
    ids=["cut", "changed", "foreign"],
)
def test_a_damaged_entry_is_replaced(cached, damage):
    [entry] = (cached / "cache").rglob("*.entry")
    sound = entry.read_bytes()
    assert damage(sound) != sound
    entry.write_bytes(damage(sound))
    with ModuleStore(cached / "cache") as store:
        assert value_in(store, cached / "a.py") == 1234
    assert entry.read_bytes() == sound


def test_a_cache_that_cannot_be_written_is_done_without(tree):
    root = tree({"a.py": "x = 1", "cache": "a file"})
    with ModuleStore(root / "cache") as store:
        assert value_in(store, root / "a.py") == 1


def test_the_cache_folder_can_be_moved(monkeypatch, tmp_path):
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path))
    assert default_cache_dir() == tmp_path


def test_a_crash_among_many_files_costs_one_and_is_not_cached(tree):
    root = tree({"crash.py": "[" * 450_000 + "]" * 450_000, **{f"{n}.py": f"x = {n}" for n in range(5)}})
    progress = []
    with ModuleStore(root / "cache", workers=2) as store:
        store.preload(sorted(root.glob("*.py"), reverse=True), lambda *counts: progress.append(counts))
        assert isinstance(store.load(root / "crash.py"), Unreadable)
        assert [value_in(store, root / f"{n}.py") for n in range(5)] == list(range(5))
    assert progress == [(done, 6) for done in range(1, 7)]
    assert len(list((root / "cache").rglob("*.entry"))) == 5


def test_a_worker_imports_nothing_of_the_audited_project(tree, monkeypatch):
    root = tree({"a.py": "x = 1", **dict.fromkeys(["libcst.py", "sitecustomize.py"], "open('ran', 'w')")})
    monkeypatch.chdir(root)
    monkeypatch.setenv("PYTHONPATH", str(root))
    with ModuleStore(None) as store:
        assert value_in(store, root / "a.py") == 1
    assert not (root / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_parents_worker_alone(tree):
    root = tree({f"{n}.py": f"x = {n}" for n in (1, 2, 3)})
    before = children()
    with ModuleStore(None) as store:
        store.load(root / "1.py")
        workers = children() - before

        def in_child():
            with store:
                sys.exit(value_in(store, root / "2.py"))

        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
        assert child.exitcode == 2
        assert value_in(store, root / "3.py") == 3
        assert children() - before == workers
