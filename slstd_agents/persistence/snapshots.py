"""An object's state as named arrays, and the checks with which it is read back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Snapshot = dict[str, Any]  # arrays, or numbers that NumPy can turn into arrays


def nested(prefix: str, snapshot: Mapping[str, Any]) -> Snapshot:
    return {f"{prefix}.{name}": value for name, value in snapshot.items()}


class SavedArrays:
    """A snapshot to restore from. Compiled code trusts its arrays, so every read is checked."""

    def __init__(self, arrays: Mapping[str, Any], prefix: str = "") -> None:
        self._arrays, self._prefix = arrays, prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._arrays

    def within(self, prefix: str) -> SavedArrays:
        return SavedArrays(self._arrays, f"{self._prefix}{prefix}.")

    def take(self, name: str, dtype: Any, shape: tuple[int | None, ...]) -> np.ndarray:
        """A finite array of this type and shape, where None is any length. Copy it to keep it."""
        name = self._prefix + name
        if name not in self._arrays:
            raise ValueError(f"the array {name!r} is missing")
        array = np.asarray(self._arrays[name], order="C")
        fits = array.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(
                f"the array {name!r} is {array.dtype} of shape {array.shape}; "
                f"expected {np.dtype(dtype)} of shape {shape}"
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"the array {name!r} is not finite")
        return array

    def fill(self, targets: Mapping[str, np.ndarray]) -> None:
        """Copy each named array into the one that `targets` holds for it."""
        for name, target in targets.items():
            target[...] = self.take(name, target.dtype, target.shape)

    def indices(self, name: str, shape: tuple[int | None, ...], low: int, high: int) -> np.ndarray:
        """Integers from `low` to `high`, both included."""
        return self._bounded(name, self.take(name, np.int64, shape), low, high)

    def count(self, name: str, high: int = 2**62) -> int:
        return int(self.indices(name, (), 0, high))

    def number(self, name: str, low: float = -np.inf, high: float = np.inf) -> float:
        return float(self._bounded(name, self.take(name, np.float64, ()), low, high))

    def flag(self, name: str) -> bool:
        return bool(self.take(name, np.bool_, ()))

    def _bounded(self, name: str, array: np.ndarray, low: float, high: float) -> np.ndarray:
        if array.size and not low <= array.min() <= array.max() <= high:
            raise ValueError(f"the array {self._prefix + name!r} is outside {low} to {high}")
        return array
