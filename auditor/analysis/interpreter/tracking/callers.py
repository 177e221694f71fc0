"""Searches the files around a library for calls of one of its functions, without running them."""

from collections.abc import Iterator

from auditor.analysis.edits.blocks import wrapper_names
from auditor.analysis.interpreter.python.machine import Machine
from auditor.sources.files.reading import read_text
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

MOST_IMPORTERS = 50


def wrappers_around_calls(m: Machine, function_name: str) -> Iterator[str]:
    """The context managers and decorators under which its importers and its base classes call that name."""
    imported = [module.path for module in m.modules.values() if module.shown and module.path.suffix == ".py"]
    for path in dict.fromkeys([*imported, *m.project.importers([m.main.path], MOST_IMPORTERS)]):
        if f"{function_name}(" not in read_text(path, m.project.settings.max_file_bytes):
            continue
        module = m.store.load(path)
        if isinstance(module, ir.Module):
            for node in walk(module.body):
                if isinstance(node, ir.Call) and last_name(node.callee) == function_name:
                    yield from wrapper_names(node, module)
