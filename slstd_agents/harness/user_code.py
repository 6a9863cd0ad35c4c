"""A user's own modules: importing the one that they name, and sending it to other machines."""

import functools
import importlib
import re
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from types import ModuleType

lazy import cloudpickle

_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "slstd_agents", "slstd_envs"}


def split_reference(reference: str) -> tuple[ModuleType | None, str]:
    """The imported module and the name in `module:Name` or `path/file.py:Name`.

    The module is installed or in the current folder. With no colon, it is None.
    """
    source, _, name = reference.rpartition(":")
    return _import(source) if source else None, name


def _import(source: str) -> ModuleType:
    path = Path(source).expanduser()
    is_path = path.suffix == ".py" or len(path.parts) > 1
    folder, name = (path.parent, path.stem) if is_path else (Path(), source)
    # Last, so that a user's file cannot stand in for a library that is imported later.
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    module = importlib.import_module(name)
    own = folder / f"{name}.py"
    if own.exists() and not own.samefile(getattr(module, "__file__", None) or folder):
        raise ImportError(f"{own} has the name of another module: rename it")
    return module


def is_users_code(file: str | None) -> bool:
    """Whether this is a source file of neither Python, a library nor this project."""
    if not file or not file.endswith(".py") or not _LIBRARY_FOLDERS.isdisjoint(Path(file).parts):
        return False
    path = Path(file).resolve()
    if not path.is_file() or not _LIBRARY_FOLDERS.isdisjoint(path.parts):
        return False
    if path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return False
    libraries = (sys.modules.get(name) for name in _required_packages())
    folders = (folder for library in libraries for folder in getattr(library, "__path__", ()))
    return not any(path.is_relative_to(Path(folder).resolve()) for folder in folders)


@functools.cache
def _required_packages() -> set[str]:
    """Installed packages that others depend on. Even an editable one is not the user's own."""

    def package(requirement: str) -> str:
        return re.split(r"[^\w.-]", requirement)[0].lower().replace("-", "_")

    needs = {package(each.name or ""): each.requires or [] for each in metadata.distributions()}
    # A project's extras may require the project itself.
    required = (set(map(package, needed)) - {name} for name, needed in needs.items())
    return needs.keys() & set().union(*required)


def pickle_with_users_code(values: Iterable[object]) -> list[bytes]:
    """Pickles that hold the user's classes and functions, for workers that lack their folder."""
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if is_users_code(file) and name == module.__name__ and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return list(map(cloudpickle.dumps, values))
