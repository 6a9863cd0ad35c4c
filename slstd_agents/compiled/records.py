"""NamedTuples whose methods compiled code can call.

Models and estimators are such records, so one loop serves them all, and each pairing is compiled
when it is first used. They have a Numba type of their own, which leaves other NamedTuples alone.
"""

import inspect
from types import FunctionType
from typing import Any

from numba import types
from numba.extending import models, overload_method, register_model, typeof_impl

from slstd_agents.compiled.kernels import OPTIONS, compiled_modules

_INLINED_METHODS = ("encode", "action_values")  # in choosing an action, a call costs as much
_method_names: set[str] = set()


class _RecordType(types.NamedTuple):
    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        # Numba's symbols name only the fields' types, so two classes could share one method.
        return self.instance_class.__name__, self.types


register_model(_RecordType)(models.TupleModel)


def compiled_methods[Class: type](cls: Class) -> Class:
    """Let compiled code call the public methods of the NamedTuple `cls`."""
    compiled_modules.add(cls.__module__)
    typeof_impl.register(cls, _type_of)
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType) and name[0] != "_" and name not in _method_names:
            _method_names.add(name)
            _register_method(name, inspect.signature(member))
    return cls


def _type_of(record: tuple[Any, ...], context: Any) -> _RecordType:
    return _RecordType([typeof_impl(field, context) for field in record], type(record))


def _register_method(name: str, signature: inspect.Signature) -> None:
    def choose(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, name, None)

    choose.__signature__ = signature  # type: ignore[attr-defined]
    jit_options = OPTIONS | {"forceinline": name in _INLINED_METHODS}
    options: dict[str, Any] = {"jit_options": jit_options, "strict": False}
    overload_method(_RecordType, name, **options)(choose)
