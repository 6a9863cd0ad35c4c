"""How our functions become machine code, and under which name that code is cached.

- `jitable` marks a function that compiled code may call.
- `Kernel` is a way in from Python.

Compiled code allocates nothing: every array is made in Python and passed in. Each private part of
Numba that this folder uses has a test in tests/compiled, and pyproject.toml caps Numba's version.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core import codegen, compiler, event
from numba.extending import register_jitable

from slstd_agents.compiled.cache import TolerantCache

# Full fastmath would remove the checks for NaN.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
compiled_modules = {__name__}


def jitable[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Let compiled code call `function`."""
    compiled_modules.add(function.__module__)
    return register_jitable(**OPTIONS | options)(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """`jitable`, for the short steps of choosing an action, where a call costs as much."""
    return jitable(function, forceinline=True)


def exact[Function: Callable[..., Any]](function: Function) -> Function:
    """`jitable`, rounding just as Python does."""
    return jitable(function, fastmath=False)


class Kernel:
    """A compiled function that Python calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        compiled_modules.add(function.__module__)
        self._function = function
        self._entries: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.entry(*arguments)(*arguments)

    def entry(self, *arguments: Any) -> Callable[..., Any]:
        """The machine code for arguments like these.

        It skips Numba's type dispatch, which costs more than a small update. Later calls must
        keep the same dtypes and dimensions, in C order.
        """
        key = tuple(map(_type_key, arguments))
        if key not in self._entries:
            self._entries[key] = self._compile(tuple(map(numba.typeof, arguments)))
        return self._entries[key]

    def _compile(self, signature: tuple[Any, ...]) -> Callable[..., Any]:
        original = self._function
        modules = {original.__module__} | {cls.__module__ for cls in _tuple_classes(signature)}
        checks_bounds = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        digest = hashlib.sha256(repr((signature, checks_bounds)).encode())
        for module in sorted(_with_dependencies(modules)):
            digest.update(Path(str(sys.modules[module].__file__)).read_bytes())
        # Numba names its cache files after the function and misses edits to callees. A name made
        # from every source involved is never stale, and no two processes race for one index.
        function = FunctionType(original.__code__, original.__globals__)
        function.__qualname__ = f"{original.__name__}_{digest.hexdigest()[:16]}"
        dispatcher: Any = numba.njit(function, pipeline_class=_Sealing, **OPTIONS)
        with suppress(RuntimeError):  # no folder is writable
            dispatcher._cache = TolerantCache(function)
        with event.install_listener("numba:compile", _announcer):
            return dispatcher.compile(signature)


class _SealedLibrary(codegen.JITCodeLibrary):
    """A kernel that calls only its own copies of its callees.

    Numba would link it to whichever copies were loaded first. Those may add in another order, so
    the last bits of a result would depend on what else the process had run.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _Sealing(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _SealedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def _type_key(argument: Any) -> Any:
    # The fields of one of our NamedTuples always have the same types.
    if hasattr(argument, "flags"):
        return argument.dtype, argument.ndim, argument.flags.c_contiguous
    return type(argument)


def _tuple_classes(signature: tuple[Any, ...]) -> Iterator[type]:
    for kind in signature:
        if hasattr(kind, "instance_class"):
            yield kind.instance_class
            yield from _tuple_classes(tuple(kind))


def _with_dependencies(modules: set[str]) -> set[str]:
    """These modules, and all from which they take compiled code or, as `defaults`, constants."""
    found = set(modules)
    for value in (value for module in modules for value in vars(sys.modules[module]).values()):
        if isinstance(value, ModuleType) and value.__name__.startswith("slstd_"):
            found.add(value.__name__)
        elif getattr(value, "__module__", None) in compiled_modules:
            found.add(value.__module__)
    return found if found == modules else _with_dependencies(found)


class _Announcer(event.Listener):
    """Says once why the first run pauses."""

    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            print("slstd: compiling for this machine; later runs start at once.", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


_announcer = _Announcer()
