"""Finds and reads the config files that a job names, and records that it did."""

import posixpath
from pathlib import Path

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import ConfigFileRead
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources.configs import Malformed, Node, Syntax, read_config
from auditor.sources.configs.dialects import Deviation, deviation_from_json, has_placeholders
from auditor.sources.configs.loading import BYTE_ORDER_MARK
from auditor.sources.files.reading import Unreadable, absolute, is_there, read_text


def locate(m: Machine, name: str, launch: Launch | None = None) -> Path | None:
    """The project's file that a path means, tried from each folder that the job may run in."""
    if not name or "\0" in name:
        return None
    root, script = m.project.root, m.main.path
    folders = [root / launch.folder] if launch and launch.folder is not None else []
    folders += [(root / launch.location.path).parent] if launch else []
    folders += [script.parent, root, *(folder for folder in script.parents if folder.is_relative_to(root))]
    paths = (absolute(folder / posixpath.normpath(name)) for folder in folders)
    return next((path for path in paths if path.is_relative_to(root) and is_there(path)), None)


def load(
    m: Machine,
    path: Path,
    syntax: Syntax,
    reader: str,
    named_at: Location | None = None,
    only: Condition = ALWAYS,
    encoding: str | None = "utf-8",
) -> Node | None:
    """None if it does not parse, which `config-syntax` then reports, or cannot be read, which the audit says.

    One that fails only for the way it was saved is reported too, and then judged by what it was meant to say.
    """
    name = m.project.relative(path)
    content = read_config(path, name, syntax, encoding=encoding, takes_tabs=reader == "jsonargparse")
    if isinstance(content, Unreadable) or (isinstance(content, Malformed) and content.refused):
        m.unreadable[name] = content.reason
        return None
    m.other_files.add(name)
    event = m.emit(ConfigFileRead(m.now(only), name, syntax, reader, content, named_at))
    if syntax == "hjson" or isinstance(content, Malformed):
        text = read_text(path)
        event.is_template = has_placeholders(text, syntax)
        event.deviation = deviation_from_json(text, name) if syntax != "yaml" and path.suffix == ".json" else None
    if isinstance(content, Malformed) and content.reason == BYTE_ORDER_MARK:
        event.deviation = Deviation("slip", content)  # Hjson skips the mark
    return content.meant if isinstance(content, Malformed) else content
