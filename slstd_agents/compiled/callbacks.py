"""Calling a user's plain Python function from compiled code.

With this bridge a user's model or update rule runs through the same loops as a built-in one.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import jitable

_SUCCESS = 1
_Signature = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Callback:
    """`work(count)` at an address. An exception waits here until compiled code has returned."""

    def __init__(self, work: Callable[[int], None]) -> None:
        pending: list[BaseException] = []

        def guarded(count: int) -> int:
            try:
                if not pending:
                    work(count)
                    return _SUCCESS
            except BaseException as error:  # Ctrl-C too
                pending.append(error)
            return 0

        self._pending, self._pointer = pending, _Signature(guarded)
        self.address = int(ctypes.cast(self._pointer, ctypes.c_void_p).value or 0)

    def raise_pending(self) -> None:
        if self._pending:
            raise self._pending.pop()


@intrinsic
def _call_address(typing_context: Any, address: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
        return builder.call(builder.inttoptr(arguments[0], function.as_pointer()), arguments[1:])

    return types.int64(types.int64, types.int64), generate


@jitable
def call_back(address: int, count: int, results: Floats) -> None:
    """Have Python fill `count` rows of `results`. They are NaN if it fails."""
    if _call_address(address, count) != _SUCCESS:  # type: ignore[call-arg]
        for row in range(count):
            for column in range(results.shape[1]):
                results[row, column] = np.nan
