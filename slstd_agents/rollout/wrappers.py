"""Reaching the wrappers and the single envs within any kind of env."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def inner_envs(env: Any) -> list[gym.Env[Any, Any]]:
    """The single envs that a vector env steps in this process, if it has any."""
    return [] if isinstance(env, gym.Env) else getattr(env.unwrapped, "envs", [])


def layers(env: Any) -> Iterator[Any]:
    """`env` and each thing that it wraps, from the outside in, down to `env.unwrapped`."""
    yield env
    if env is not env.unwrapped:
        # Through `vars`, since an SB3 wrapper passes the names that it lacks on to its env.
        inner = vars(env).get("venv", vars(env).get("env"))
        yield from layers(env.unwrapped if inner is None else inner)


def runs_in_subprocesses(env: Any) -> bool:
    return hasattr(env.unwrapped, "processes")


def call_each(env: Any, method: str, *arguments: Any) -> list[Any]:
    """What a method of each single env returns. From another process it must be picklable."""
    if runs_in_subprocesses(env):
        base = env.unwrapped
        call = base.env_method if hasattr(base, "env_method") else base.call
        return list(call(method, *arguments))
    singles = [env] if isinstance(env, gym.Env) else inner_envs(env)
    return [each.get_wrapper_attr(method)(*arguments) for each in singles]


def each_has(env: Any, name: str) -> bool:
    """Asking for an attribute that an env lacks would end its process, so ask this first."""
    found = call_each(env, "has_wrapper_attr", name)
    return bool(found) and all(found)


def attribute_of_each(env: Any, name: str) -> list[Any]:
    """Each single env's attribute, from the outermost wrapper with it. Empty if one lacks it."""
    return call_each(env, "get_wrapper_attr", name) if each_has(env, name) else []
