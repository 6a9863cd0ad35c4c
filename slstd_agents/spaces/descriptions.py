"""Spaces as JSON values, for saved files."""

import reprlib
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

_DTYPES = [str(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]]


def describe_space(space: spaces.Space[Any]) -> dict[str, Any]:
    """`space` as JSON values, from which `rebuild_space` makes an equal one."""
    if isinstance(space, spaces.Box):
        low, high = _as_text(space.low), _as_text(space.high)
        return {"type": "Box", "low": low, "high": high, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        n, start = int(space.n), int(space.start)
        return {"type": "Discrete", "n": n, "start": start, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "type": "MultiDiscrete",
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe_space(part) for part in space.spaces]}
    assert isinstance(space, spaces.Dict)
    # A list, because the order of the keys decides the order of the columns.
    parts = [[plain_key(key), describe_space(part)] for key, part in space.spaces.items()]
    return {"type": "Dict", "parts": parts}


def plain_key(key: Any) -> Any:
    """A Dict's key as a built-in value that equals it, with no `repr` of its own."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, Integral):
        return int(key)
    if isinstance(key, tuple | list):
        return tuple(map(plain_key, key))
    raise ValueError(
        f"a file can hold a Dict whose keys are text, whole numbers or tuples of them; got {key!r}"
    )


def rebuild_space(description: dict[str, Any]) -> spaces.Space[Any]:
    """The space of `describe_space`. The description may come from a damaged file."""
    match description:
        case {"dtype": dtype} if dtype not in _DTYPES:
            raise ValueError(f"a space cannot have the dtype {reprlib.repr(dtype)}")
        case {"type": "Box", "low": low, "high": high, "dtype": dtype}:
            low, high = _from_text(low, dtype), _from_text(high, dtype)
            return spaces.Box(low, high, shape=low.shape, dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": "int64"}:
            return spaces.Discrete(n, start=start)  # older Gymnasiums take no dtype
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(nvec, start=start, dtype=dtype)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([rebuild_space(part) for part in parts])
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(plain_key(key), rebuild_space(part)) for key, part in parts])
    raise ValueError(f"unknown space {reprlib.repr(description)}")


def _as_text(bounds: np.ndarray) -> Any:
    # JSON has no infinity.
    return bounds.astype(np.int8 if bounds.dtype == bool else bounds.dtype).astype(str).tolist()


def _from_text(bounds: Any, dtype: str) -> np.ndarray:
    # As objects: an array of text gives every element the room of the longest.
    texts = np.array(bounds, dtype=object)
    return texts.astype(np.int8 if dtype == "bool" else dtype).astype(dtype)
