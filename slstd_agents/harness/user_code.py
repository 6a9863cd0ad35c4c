"""A user's own modules: importing the one that they name, and sending it to other machines."""

import importlib
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType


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
    """Whether this is a source file of neither Python, an installed package nor this project."""
    if not file or not file.endswith(".py") or file.startswith(sysconfig.get_path("stdlib")):
        return False
    libraries = {"site-packages", "dist-packages", "slstd_agents", "slstd_envs"}
    return libraries.isdisjoint(Path(file).parts) and Path(file).is_file()


def pickle_with_users_code(values: Iterable[object]) -> list[bytes]:
    """Pickles that hold the user's classes and functions, for workers that lack their folder."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if is_users_code(file) and name == module.__name__ and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return list(map(cloudpickle.dumps, values))
