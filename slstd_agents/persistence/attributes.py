"""The attributes that a user's subclass adds, as one array of JSON that a file can hold."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from slstd_agents.persistence.snapshots import SavedArrays, Snapshot


def snapshot_attributes(attributes: Mapping[str, Any]) -> Snapshot:
    kept = {}
    for name, value in attributes.items():
        try:
            kept[name] = _describe(value)
        except TypeError:
            if not (name.startswith("_") or callable(value)):
                raise TypeError(
                    f"cannot save {name}: a file holds numbers, text, NumPy arrays and generators, "
                    f"and lists, tuples and dicts of those. Name it _{name} to have it made anew."
                ) from None
    return {"attributes": np.frombuffer(json.dumps(kept).encode(), np.uint8)} if kept else {}


def restored_attributes(saved: SavedArrays) -> dict[str, Any]:
    if "attributes" not in saved:
        return {}
    kept = json.loads(saved.take("attributes", np.uint8, (None,)).tobytes())
    return {name: _rebuild(value) for name, value in kept.items()}


def _describe(value: Any) -> Any:
    """A JSON scalar, or a list that starts with the name of a type."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["array", value.tobytes().hex(), value.dtype.str, value.shape]
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
        return ["generator", value.bit_generator.state]
    if type(value) in (list, tuple, dict):
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, *map(_describe, items)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError


def _rebuild(described: Any) -> Any:
    match described:
        case ["array", content, dtype, shape]:
            return np.frombuffer(bytes.fromhex(content), dtype).reshape(shape).copy()[()]
        case ["generator", state]:
            generator = np.random.default_rng()
            generator.bit_generator.state = state
            return generator
        case [kind, *items]:
            return {"list": list, "tuple": tuple, "dict": dict}[kind](map(_rebuild, items))
    return described
