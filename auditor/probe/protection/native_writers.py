"""Redirects the common library calls that hand a path to native code, which never calls Python's `open`."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from ..state import Probe
from ..tracing.patching import wrap_if_present

# With `open`, the next argument is a mode. `save` writes tensors.
Use = Literal["read", "write", "save", "open", "database"]

# By module: the function, the position and name of its path argument, and what it does with the file.
CALLS: dict[str, tuple[tuple[str, int, str, Use], ...]] = {
    "torch.serialization": (("save", 1, "f", "save"), ("load", 0, "f", "read")),
    # Code that saves or loads one tensor at a time, such as Lightning's lazy loading, uses these itself.
    "torch": (("PyTorchFileWriter.__init__", 1, "name", "save"), ("PyTorchFileReader.__init__", 1, "name", "read")),
    "torch.jit._serialization": (("load", 0, "f", "read"),),
    "torch.jit._script": (("RecursiveScriptModule.save", 1, "f", "save"), ("ScriptModule.save", 1, "f", "save")),
    "tokenizers": (("Tokenizer.save", 1, "path", "write"), ("Tokenizer.from_file", 0, "path", "read")),
    "safetensors": (("serialize_file", 1, "filename", "save"), ("safe_open", 0, "filename", "read")),
    # `datasets` and `evaluate` write their caches through Python, and read them back with these.
    "pyarrow": (
        ("memory_map", 0, "path", "read"),
        ("input_stream", 0, "source", "read"),
        ("OSFile", 0, "path", "open"),
    ),
    "pyarrow.parquet.core": (
        ("ParquetWriter.__init__", 1, "where", "write"),
        ("ParquetFile.__init__", 1, "source", "read"),
        ("read_table", 0, "source", "read"),
    ),
    "pyarrow.csv": (("read_csv", 0, "input_file", "read"), ("open_csv", 0, "input_file", "read")),
    "pyarrow.json": (("read_json", 0, "input_file", "read"),),
    "cv2": (("imread", 0, "filename", "read"),),
    "torchvision.io.image": (("read_file", 0, "path", "read"),),
    "soundfile": (("read", 0, "file", "read"), ("info", 0, "file", "read")),
    "torchaudio": (("load", 0, "uri", "read"), ("info", 0, "uri", "read")),
    "sqlite3.dbapi2": (("connect", 0, "database", "database"),),
}


def install(probe: Probe, to_read: Callable[..., Any], to_write: Callable[..., Any]) -> None:
    def redirect(position: int, keyword: str, use: Use, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def redirected(path: Any) -> Any:
            if not isinstance(path, (str, os.PathLike)):
                return path
            if use == "save" and "torch.serialization" in probe.files.libraries_calling():
                # `torch.save` has been redirected already, and is one save.
                return path
            if use == "database":
                return _database(str(path), to_read, to_write)
            if "://" in str(path) or kwargs.get("filesystem"):
                return path
            mode = use if use != "open" else args[position + 1] if args[position + 1 :] else kwargs.get("mode", "r")
            if mode in ("read", "r", "rb"):
                return to_read(path)
            if mode == "save":
                return to_write(path, keep_content=False, use="save")
            return to_write(path, keep_content=mode[0] != "w", use="write" if mode[0] == "w" else "append")

        if len(args) > position:
            args = (*args[:position], redirected(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = redirected(kwargs[keyword])
        return call(*args, **kwargs)

    def patch(name: str, module: Any) -> None:
        for function, position, keyword, use in CALLS[name]:
            wrap_if_present(module, function, partial(redirect, position, keyword, use))

    for name in CALLS:
        probe.imports.after(name, partial(patch, name))
    probe.imports.after("tokenizers", partial(wrap_if_present, path="models.Model.save", replacement=_save_vocabulary))


def _save_vocabulary(save: Callable[..., Any], model: Any, /, folder: Any, *args: Any, **kwargs: Any) -> list[str]:
    """It takes a folder and names its files itself, so Python copies them there."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as staged:
        files = save(model, staged, *args, **kwargs)
        return [shutil.copy(file, os.path.join(folder, os.path.basename(file))) for file in files]


def _database(name: str, to_read: Callable[..., Any], to_write: Callable[..., Any]) -> str:
    """SQLite takes a path or a URI."""
    from urllib.parse import quote, unquote, urlsplit

    is_uri = name.startswith("file:")
    path, query = (unquote(urlsplit(name).path), urlsplit(name).query) if is_uri else (name, "")
    if path in ("", ":memory:") or "mode=memory" in query:
        return name
    target = to_read(path)
    # What was last committed may still be in a file beside it.
    companions = [path + suffix for suffix in ("-wal", "-journal") if os.path.exists(path + suffix)]
    if "mode=ro" not in query or companions:
        before, target = target, to_write(path, keep_content=True)
        for companion in companions if before != target else ():
            to_write(companion, keep_content=True)
    return f"file:{quote(target)}?{query}" if is_uri else str(target)
