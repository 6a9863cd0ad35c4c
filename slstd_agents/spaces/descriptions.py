"""Spaces as JSON values, for saved files."""

from typing import Any

import numpy as np
from gymnasium import spaces

from slstd_agents import limits


def describe_space(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        low, high = _as_text(space.low), _as_text(space.high)
        return {"type": "Box", "low": low, "high": high, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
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
    return {"type": "Dict", "parts": [[k, describe_space(v)] for k, v in space.spaces.items()]}


def rebuild_space(description: dict[str, Any]) -> spaces.Space[Any]:
    match description:
        case {"type": "Box", "low": low, "high": high, "dtype": dtype}:
            low, high = _from_text(low, dtype), _from_text(high, dtype)
            return spaces.Box(low, high, shape=low.shape, dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(nvec, start=start, dtype=dtype)
        case {"type": "MultiBinary", "n": n}:
            size = int(np.prod(n, dtype=float))
            limits.require_within("bits in a space", size, limits.OBSERVATION_SIZE, "")
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([rebuild_space(part) for part in parts])
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in parts])
    raise ValueError(f"unknown space {description!r}")


def _as_text(bounds: np.ndarray) -> Any:
    # JSON has no infinity.
    return bounds.astype(np.int8 if bounds.dtype == bool else bounds.dtype).astype(str).tolist()


def _from_text(bounds: Any, dtype: str) -> np.ndarray:
    return np.array(bounds).astype(np.int8 if dtype == "bool" else dtype).astype(dtype)
