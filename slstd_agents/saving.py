"""The saved file: one `.npz` archive with a JSON header and arrays, and never a pickle."""

import importlib
import json
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from slstd_agents.files import replacing
from slstd_agents.models.descriptions import MissingFunctionError, describe_model, rebuild_model
from slstd_agents.snapshots import SavedArrays, Snapshot
from slstd_agents.spaces import describe_space, rebuild_space

FORMAT_VERSION = 1
_SPACES = ("observation_space", "action_space")


class Saveable(ABC):
    """Something made again from its constructor's arguments and a snapshot of its arrays.

    Saving, pickling and copying all take this one route.
    """

    kinds: ClassVar[dict[str, type["Saveable"]]] = {}
    kind: ClassVar[str]
    notes: dict[str, Any]  # any JSON that a caller wants kept in the file, such as the env's id

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind = kind
            Saveable.kinds[kind] = cls

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """The constructor's keywords: the spaces, `model`, and plain JSON values."""

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

    @abstractmethod
    def _restore(self, saved: SavedArrays) -> None: ...

    @classmethod
    def _revive(cls, arguments: dict[str, Any], arrays: Mapping[str, Any], notes: Any) -> Self:
        revived = cls(**arguments)
        revived._restore(SavedArrays(arrays))
        revived.notes = dict(notes)
        return revived

    def __reduce__(self) -> tuple[Any, ...]:
        return self._revive, (self._arguments(), self._snapshot(), self.notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file at exactly `path`. `slstd_agents.load` goes on from it bit for bit."""
        arguments = self._arguments()
        arguments["model"] = describe_model(arguments["model"])
        arguments |= {key: describe_space(arguments[key]) for key in _SPACES if key in arguments}
        header = {
            "format": "slstd",
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "arguments": arguments,
            "notes": self.notes,
        }
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, header=text, **self._snapshot())


def load(path: str | os.PathLike[str], *, model: Any = None) -> Any:
    """Open a saved agent, estimator or policy. Nothing in the file is ever run.

    A file cannot hold your own function: pass it, or the model made from it, as `model`.
    """
    with open(path, "rb") as file:
        try:
            return _read(file, model)
        except MissingFunctionError as error:
            raise MissingFunctionError(f"cannot load {path}: {error}") from None
        except Exception as error:  # a damaged file can upset any library on the way
            raise ValueError(f"cannot load {path}: {error or type(error).__name__}") from error


def _read(file: Any, model: Any) -> Saveable:
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut off, or is not a file saved by slstd")
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if "header" not in arrays:
            raise ValueError("it is not a file saved by slstd")
        # We never compress, and a small compressed file can unpack to any size.
        if any(member.compress_type != zipfile.ZIP_STORED for member in arrays.zip.infolist()):
            raise ValueError("it is compressed, so it is not a file saved by slstd")
        header = json.loads(arrays["header"].tobytes())
        if not isinstance(header, dict) or header.get("format") != "slstd":
            raise ValueError("it is not a file saved by slstd")
        if header.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {header.get('version')!r}, and this release reads up to "
                f"{FORMAT_VERSION}. Install a newer slstd."
            )
        # Classes enter `kinds` when their package is imported.
        is_estimator = str(header["kind"]).startswith("prediction.")
        importlib.import_module("slstd_agents." + ("prediction" if is_estimator else "agents"))
        if header["kind"] not in Saveable.kinds:
            raise ValueError(f"it holds a {header['kind']!r}, which this release does not have")
        arguments = header["arguments"]
        arguments["model"] = rebuild_model(arguments["model"], model)
        arguments |= {key: rebuild_space(arguments[key]) for key in _SPACES if key in arguments}
        return Saveable.kinds[header["kind"]]._revive(arguments, arrays, header["notes"])
