"""Finds the project's file for an import."""

from pathlib import Path

from auditor.frameworks.libraries import is_never_vendored
from auditor.sources.files.reading import names_in
from auditor.sources.python.packages import top_package


class Importer:
    """Looks where Python would for a script, then where projects usually put themselves on the path."""

    def __init__(self, root: Path, script: Path) -> None:
        self._root = root
        above = [folder for folder in script.parents if folder.is_relative_to(root)] or [script.parent]
        outside_package = next((folder for folder in above if "__init__.py" not in names_in(folder)), root.parent)
        self._folders = list(dict.fromkeys([script.parent, outside_package, root, root / "src", *above]))
        self._outside_package = outside_package

    def add_folder(self, folder: Path) -> None:
        if folder.is_relative_to(self._root) and folder not in self._folders:
            self._folders.append(folder)

    def top_level(self, name: str, rest: list[str], importing: Path) -> Path | None:
        """The file or folder of `import name`, which goes on to the submodules `rest`."""
        if is_never_vendored(name):
            return None
        bare_folders = []
        for folder in dict.fromkeys([*self._folders, importing.parent]):
            found = submodule(folder, name)
            # A file that imports its own name means the installed package.
            if found is None or (found == importing and found.name != "__init__.py"):
                continue
            if found.suffix == ".py":
                if folder in self._folders or "__init__.py" not in names_in(folder):
                    return found if found.is_relative_to(self._root) or folder in self._folders[:1] else None
            elif any(submodule(found, part) for part in rest):
                bare_folders.append(found)
        # A folder of data called `datasets` or `wandb` does not hide the installed package.
        return bare_folders[0] if bare_folders else None

    def dotted_name(self, file: Path) -> str:
        base = self._outside_package if file.is_relative_to(self._outside_package) else file.parent
        if (package := top_package(file)) and file.is_relative_to(self._root):
            base = package.parent
        return ".".join(part for part in file.relative_to(base).with_suffix("").parts if part != "__init__")


def submodule(folder: Path, name: str) -> Path | None:
    """A package's `__init__.py`, a module's file, or the folder of a namespace package."""
    names = names_in(folder)
    if name in names and "__init__.py" in names_in(folder / name):
        return folder / name / "__init__.py"
    if f"{name}.py" in names:
        return folder / f"{name}.py"
    return folder / name if name in names and names_in(folder / name) else None


def package_folder(path: Path) -> Path | None:
    """The folder that holds the submodules of the module at `path`."""
    return path.parent if path.name == "__init__.py" else None if path.suffix in (".py", ".ipynb") else path


def modules_in(folder: Path) -> dict[str, Path]:
    """The modules and packages directly in a folder, by name."""
    names = sorted({name.removesuffix(".py") for name in names_in(folder)} - {"__init__", "__main__"})
    found = {name: submodule(folder, name) for name in names if name.isidentifier()}
    return {name: path for name, path in found.items() if path and path.suffix == ".py"}
