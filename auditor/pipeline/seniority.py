"""Keeps the fingerprints of a change's findings steady while copies of their code come and go from push to push."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from auditor.pipeline.fingerprints import Sites, names_for
from auditor.review.changes import history, read_blobs
from auditor.review.sightings import Sighting
from auditor.sources.python.outline import Site
from auditor.sources.python.store import ModuleStore


class Seniority:
    """A finding has the short fingerprint if its code had no twin in the commit that brought it."""

    def __init__(self, root: Path, base: str, scratch: Path, store: ModuleStore) -> None:
        self._history = history(root, base)
        blobs = list({blob for commit in self._history.commits for blob in commit.values() if blob})
        self._contents = dict(zip(blobs, read_blobs(root, blobs), strict=True))
        self._scratch = scratch
        self._versions = Sites(scratch, store)

    def names(self, one: Sighting, site: Site, alike: Sequence[Sighting]) -> list[str]:
        """The fingerprints that `one` may have, best first. `alike` are the findings like it, itself included."""
        file = self._first_name(one.path)
        names = names_for(replace(one, path=file))
        neighbours = [twin.context for twin in alike if twin.path == one.path]
        if neighbours.count(one.context) > 1:
            return [one.fingerprint, names[-1]]
        files: dict[str, bool] = {}
        contexts: dict[str, bool] = {}
        for commit in self._history.commits:
            held = {name: self._contexts(blob, site) for name, blob in commit.items()}
            files = _advance(files, (files.keys() - held.keys()) | {name for name in held if held[name]})
            if file in held:
                contexts = _advance(contexts, held[file])
        if not _advance(contexts, set(neighbours))[one.context]:
            return names[2:]
        return names if _advance(files, {self._first_name(twin.path) for twin in alike})[file] else names[1:]

    def _first_name(self, path: str) -> str:
        return self._history.first_names.get(path, path)

    def _contexts(self, blob: str | None, site: Site) -> set[str]:
        if blob is None or site.word.encode() not in self._contents[blob]:
            return set()
        if not (file := self._scratch / blob).exists():
            file.write_bytes(self._contents[blob])
        outline = self._versions.outline(blob)
        return outline.contexts_of(site) if outline else set()


def _advance(alone: dict[str, bool], holders: set[str]) -> dict[str, bool]:
    """For each of the next commit's holders of the code, whether it was the only one when it arrived."""
    return {name: alone.get(name, len(holders) == 1) for name in holders}
