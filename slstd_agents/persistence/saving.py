"""The saved file: one `.npz` archive with a JSON header and arrays, and never a pickle."""

import importlib
import json
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from slstd_agents import limits
from slstd_agents.persistence import version_1
from slstd_agents.persistence.archives import Archive
from slstd_agents.persistence.attributes import restored_attributes, snapshot_attributes
from slstd_agents.persistence.descriptions import (
    MissingFunctionError,
    UnknownKindError,
    describe_arguments,
    rebuild_arguments,
)
from slstd_agents.persistence.files import replacing
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.settings import Settings, is_ours

FORMAT_VERSION = 2
# Each turns a header and arrays of its version into those of the next.
_UPGRADERS = {1: version_1.upgrade}


class _Unassignable:
    """A setting's name on its owner, where an assigned value would have no effect."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None or self._name not in instance._subclass_vars():
            raise AttributeError(f"{owner.__name__} keeps that in settings.{self._name}")
        return vars(instance)[self._name]

    def __set__(self, instance: Any, value: Any) -> None:
        if is_ours(owner := type(instance)):  # a user's subclass may have its own use for the name
            raise AttributeError(f"{self._name} cannot change: pass it to a new {owner.__name__}")
        vars(instance)[self._name] = value


class Saveable(ABC):
    """Something made again from its constructor's arguments and a snapshot of its arrays.

    Saving, pickling and copying all take this one route.
    """

    kinds: ClassVar[dict[str, type[Saveable]]] = {}
    kind: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    notes: dict[str, Any]  # any JSON that a caller wants kept in the file, such as the env's id
    _is_being_revived = False  # so the constructor gets every setting, and not a user's choice

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            if is_ours(Saveable.kinds.get(kind, cls)) and not is_ours(cls):
                raise TypeError(f"slstd has its own kind {kind!r}, so choose another")
            cls.kind = kind
            Saveable.kinds[kind] = cls
        if is_ours(cls):
            for name in cls.settings_type.built_in():
                if not hasattr(cls, name):
                    setattr(cls, name, _Unassignable(name))

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """The constructor's keywords: spaces, components and plain JSON values."""

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

    @abstractmethod
    def _restore(self, saved: SavedArrays) -> None: ...

    def _subclass_vars(self) -> dict[str, Any]:
        # Once `vars` has made the instance a dict, CPython reads its attributes more slowly.
        return {} if is_ours(type(self)) else vars(self)

    def _start_building(self) -> None:
        """Our constructors call this and `_mark_built`, to tell our attributes from a user's."""
        self._early = frozenset(self._subclass_vars())

    def _mark_built(self) -> None:
        self._built = self._subclass_vars().keys() - self._early | {"_built"}

    def _added_attributes(self) -> dict[str, Any]:
        """Those that a user's subclass has added, which are kept too."""
        attributes = self._subclass_vars().items()
        return {name: value for name, value in attributes if name not in self._built}

    def _add_attributes(self, attributes: dict[str, Any]) -> None:
        if not is_ours(type(self)):
            vars(self).update(attributes)

    @classmethod
    def _revive(
        cls, arguments: dict[str, Any], arrays: Mapping[str, Any] | SavedArrays, notes: Any
    ) -> Self:
        # Every setting is given, so that today's tuned defaults never reach a saved run.
        revived = cls.__new__(cls)
        revived._is_being_revived = True
        cls.__init__(revived, **cls.settings_type().as_dict() | arguments)
        del revived._is_being_revived
        revived._restore(arrays if isinstance(arrays, SavedArrays) else SavedArrays(arrays))
        revived.notes = dict(notes)
        return revived

    def __reduce__(self) -> tuple[Any, ...]:
        added = self._added_attributes() or None
        return self._revive, (self._arguments(), self._snapshot(), self.notes), added

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If the block fails or is interrupted, put back all that a file would hold."""
        before = {name: np.array(value) for name, value in self._snapshot().items()}
        try:
            yield
        except BaseException:
            earlier = vars(self._revive(self._arguments(), before, self.notes))
            # An agent's history is not saved, so the revived one has none.
            left_alone = {"history", *self._added_attributes()}
            vars(self).update({key: earlier[key] for key in earlier.keys() - left_alone})
            raise

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file at exactly `path`. `slstd_agents.load` goes on from it bit for bit."""
        header = {
            "format": "slstd",
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "arguments": describe_arguments(self._arguments()),
            "notes": self.notes,
        }
        text = json.dumps(header, default=_plain_value).encode()
        arrays = self._snapshot()
        if not is_ours(self.kinds[self.kind]):  # else it loads as the class that it derives from
            arrays |= snapshot_attributes(self._added_attributes())
        for name, array in arrays.items():
            if not np.isfinite(array).all():  # it could not be loaded again
                raise ValueError(f"cannot save {path}: the array {name!r} is not finite")
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a file holds text, numbers, lists and dicts; it cannot hold {value!r}")


def load(path: str | os.PathLike[str], **functions: Any) -> Any:
    """Open a saved agent, estimator or policy. Nothing in the file is ever run.

    A file cannot hold your own function, so pass it again under the name of the argument that
    held it: `model=` takes the function or the model made from it, and `epsilon=` a schedule.
    """
    with open(os.path.expanduser(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        token = limits.file_bytes.set(size)
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is cut off, or is not a file saved by slstd")
            with zipfile.ZipFile(file) as archive:
                return _read(Archive(archive, size), functions)
        except (MissingFunctionError, UnknownKindError) as error:
            raise type(error)(f"cannot load {path}: {error}") from None
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from error
        except Exception as error:  # a damaged file can upset any library on the way
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"cannot load {path}: it seems damaged ({cause})") from error
        finally:
            limits.file_bytes.reset(token)


def _read(arrays: Mapping[str, np.ndarray], functions: dict[str, Any]) -> Saveable:
    header = _header(arrays)
    for version in range(header["version"], FORMAT_VERSION):
        header, arrays = _UPGRADERS[version](header, arrays)
    # Classes enter `kinds` when their package is imported.
    is_estimator = str(header["kind"]).startswith("prediction.")
    importlib.import_module("slstd_agents." + ("prediction" if is_estimator else "agents"))
    if header["kind"] not in Saveable.kinds:
        raise UnknownKindError(
            f"it holds a {header['kind']!r}, which this release does not have. "
            "Import its class first, if it is yours"
        )
    for name in functions.keys() - {"model"}:
        saved = header["arguments"].get(name)
        if not (isinstance(saved, dict) and saved.get("type") == "function"):
            raise ValueError(f"its {name} is not a function of yours, and settings cannot change")
    arguments = rebuild_arguments(header["arguments"], functions)
    revived = Saveable.kinds[header["kind"]]._revive(arguments, arrays, header["notes"])
    revived._add_attributes(restored_attributes(SavedArrays(arrays)))
    return revived


def _header(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    try:
        header = json.loads(arrays["header"].tobytes())
    except KeyError, json.JSONDecodeError, UnicodeDecodeError:
        header = None
    if not isinstance(header, dict) or header.get("format") != "slstd":
        raise ValueError("it is not a file saved by slstd")
    if header.get("version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {header.get('version')!r}, and this release reads up to "
            f"{FORMAT_VERSION}. Install a newer slstd."
        )
    return header
