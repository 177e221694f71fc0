"""Notes the checkpointing options among a job's inputs, with the code in which to look for their uses."""

import re
from functools import partial

from auditor.analysis.domain.values import Unknown
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.models import JobCode, OptionOffered
from auditor.frameworks.sharding import CHECKPOINTING_OPTION, VAGUE_CHECKPOINTING_OPTION
from auditor.sources.files.reading import is_file
from auditor.sources.lines import read_lines
from auditor.sources.python import ir

_NAMESPACES = r"(?:args|opts?|options|flags|hparams|params|cfg)"


def note(m: Machine, value: Unknown) -> Unknown:
    if not m.library and any(one.fullmatch(value.name) for one in (CHECKPOINTING_OPTION, VAGUE_CHECKPOINTING_OPTION)):
        m.emit(OptionOffered(m.now(), value, partial(_code, m, value.name)))
    return value


def _code(m: Machine, name: str) -> JobCode:
    lowered = {module.shown: m.store.load(module.path) for module in m.modules_run() if is_file(module.path)}
    entered = [(function.scope.module.shown, function.definition) for function in m.functions_entered()]
    modules = {path: module for path, module in lowered.items() if isinstance(module, ir.Module)}
    return JobCode(modules, entered, lambda: _is_read_elsewhere(m, name, entered))


def _is_read_elsewhere(m: Machine, name: str, entered: list[tuple[str, ir.FunctionDef]]) -> bool:
    """By code that the job may reach in a way that the scan did not follow. Other scripts have their own options."""
    read = re.compile(rf"""{_NAMESPACES}(?:\.|\[["']|\.get\(["']|, ["']){name}\b""")
    offer = re.compile(rf"""["']--{name.replace("_", "[-_]")}["']""")
    for path in m.project.all_files():
        if path.suffix != ".py" or path == m.main.path:
            continue
        lines = read_lines(path)
        numbers = [number for number, line in enumerate(lines, 1) if name in line and read.search(line)]
        if numbers and not any("__main__" in line or offer.search(line) for line in lines):
            shown = m.project.relative(path)
            spans = [(one.span[0], one.body[-1].span[2]) for file, one in entered if file == shown and one.body]
            if any(not any(first <= number <= last for first, last in spans) for number in numbers):
                return True
    return False
