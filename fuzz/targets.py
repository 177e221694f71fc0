"""Each target gives one input to one part of the auditor, and raises if that part fails in a way that it must not."""

import contextlib
import json
import shutil
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest import mock

from auditor import report
from auditor.model.errors import UsageError
from auditor.model.finding import Location
from auditor.model.launch import Argument
from auditor.pipeline import checking
from auditor.pipeline.scanning import scan
from auditor.review.hunks import FileDiff
from auditor.sources import configs
from auditor.sources.configs.composing import flags, overrides, trees
from auditor.sources.configs.composing.folders import ConfigFolders
from auditor.sources.configs.composing.hydra import compose
from auditor.sources.configs.dialects import deviation_from_json
from auditor.sources.configs.here_documents import json_here_documents
from auditor.sources.files.decoding import decode
from auditor.sources.launch.finding import launches_in
from auditor.sources.nvidia_smi.table import parse_listing
from auditor.sources.project import Project
from auditor.sources.python import notebooks, protocol
from auditor.sources.python.lowering import lower
from auditor.sources.python.worker import Worker
from auditor.sources.settings import Settings, load_settings
from auditor.sources.versions.resolving import resolve_versions
from fuzz import samples
from fuzz.mutations import mutate_python, mutate_tokens


class Target(NamedTuple):
    # Called with an empty folder and the input.
    check: Callable[[Path, bytes], None]
    samples: Callable[[], list[bytes]]
    mutate: Callable[[bytes, Random], bytes] = mutate_tokens

    def run(self, folder: Path, data: bytes) -> None:
        folder.mkdir()
        try:
            self.check(folder, data)
        finally:
            shutil.rmtree(folder)


def _write(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def _lowering(_: Path, data: bytes) -> None:
    lowered = lower(data)
    assert type(protocol.decode_result(protocol.encode_result(lowered))) is type(lowered)


# The stubs are the same in every scan.
@lru_cache(maxsize=64)
def _lowered(source: bytes) -> bytes:
    return protocol.encode_result(lower(source))


def _scan(name: str, others: Mapping[str, str], folder: Path, data: bytes) -> None:
    """A scan survives its own bugs and reports them, so they are looked for in its result."""
    _write(folder, {**others, name: data})
    # Another process would take longer to start than the scan takes, and hide its work from the fuzzer.
    with (
        mock.patch.multiple(Worker, lower=lambda _, source: _lowered(source), start=lambda _: None),
        mock.patch.object(checking, "CAN_FORK", False),
    ):
        audit = scan([folder], root=folder, jobs=1, cache=False)
    for said in (*audit.gaps, *(skipped.reason for skipped in audit.files.skipped)):
        assert "internal error" not in said and not said.startswith("The rule "), said
    for format in ("json", "text"):
        report.render(audit, format).encode()


def _config(syntax: configs.Syntax, folder: Path, data: bytes) -> None:
    _write(folder, {"config": data})
    found = configs.read_config(folder / "config", "config", syntax)
    if isinstance(found, configs.Mapping):
        lines = decode(data).split("\n")
        assert syntax == "yaml" or all(1 <= entry.key.at.line <= len(lines) for entry in found.entries)
        json.dumps(configs.plain(found), ensure_ascii=False).encode()
    if syntax == "hjson":
        deviation_from_json(decode(data), "config")


def _overrides(folder: Path, data: bytes) -> None:
    _write(folder, {**samples.READERS_OF_YAML, "config.yaml": samples.HYDRA[0]})
    words = [Argument(word, Location("run.sh")) for word in decode(data).split(" ")]

    def read(file: Path) -> configs.Node | None:
        found = configs.read_config(file, file.name)
        return found if isinstance(found, configs.Mapping) else None

    source = ConfigFolders(folder, [folder], [str(file) for file in folder.glob("g/*")], {}, read)
    for run in overrides.sweep(words):
        compose(source, "config", overrides.parse_overrides(run))
    trees.resolve(flags.parse_flags(words, ["fit"], lambda _: read(folder / "config.yaml")))


def _shell(folder: Path, data: bytes) -> None:
    _write(folder, {"run.sh": data, "train.py": ""})
    for _, launch in launches_in(Project(folder, Settings()), folder / "run.sh"):
        assert 1 <= launch.location.line <= decode(data).count("\n") + 1
    list(json_here_documents(decode(data), "run.sh"))


def _notebook(folder: Path, data: bytes) -> None:
    _write(folder, {"a.ipynb": data})
    notebook = notebooks.read_notebook(folder / "a.ipynb")
    if isinstance(notebook, notebooks.Notebook):
        assert notebook.python(notebook.cells).count(b"\n") == max(len(notebook.lines) - 1, 0)
        list(notebook.scripts_written())


def _pins(folder: Path, data: bytes) -> None:
    names = list(samples.PINS)
    _write(folder, {names[sum(data[:1]) % len(names)]: data[1:]})
    resolve_versions(folder, folder / "train.py")
    with contextlib.suppress(UsageError):
        settings = load_settings(folder)
        Project(folder, settings)
        resolve_versions(folder, folder / "train.py", settings.assume)


def _nvidia_smi(_: Path, data: bytes) -> None:
    with contextlib.suppress(UsageError):
        parse_listing(decode(data))


def _diff(_: Path, data: bytes) -> None:
    diff = FileDiff.parse("a.py", "a.py", decode(data))
    assert set(diff.edited(1, 10**6)) <= set(diff.lines)


_python = partial(samples.from_files, "fixtures/rules/**/*.py", "fixtures/incidents/**/*.py")
_json = partial(samples.from_files, "fixtures/rules/**/*.json", "fixtures/configs/*.json")
_scripts = partial(samples.from_files, "fixtures/**/*.sh", "fixtures/**/*.sbatch", "fixtures/**/*.slurm")


def _yaml() -> list[bytes]:
    return samples.HYDRA * 5 + samples.from_files("fixtures/**/*.yaml")


TARGETS = {
    "lowering": Target(_lowering, _python),
    "json": Target(partial(_config, "json"), _json),
    "hjson": Target(partial(_config, "hjson"), _json),
    "yaml": Target(partial(_config, "yaml"), _yaml),
    "overrides": Target(_overrides, lambda: samples.OVERRIDES),
    "shell": Target(_shell, _scripts),
    "notebook": Target(_notebook, lambda: samples.NOTEBOOKS),
    "pins": Target(_pins, lambda: [bytes([index]) + text for index, text in enumerate(samples.PINS.values())]),
    "nvidia-smi": Target(_nvidia_smi, partial(samples.from_files, "tests/nvml/saved/*")),
    "diff": Target(_diff, lambda: samples.DIFFS),
    "scan-python": Target(partial(_scan, "train.py", {}), _python, mutate_python),
    "scan-json": Target(partial(_scan, "ds.json", samples.READERS_OF_JSON), _json),
    "scan-yaml": Target(partial(_scan, "config.yaml", samples.READERS_OF_YAML), _yaml),
    "scan-shell": Target(partial(_scan, "run.sh", samples.STARTED_BY_SHELL), _scripts),
}
