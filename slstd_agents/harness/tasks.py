"""An environment named by its id and arguments, which can be saved or sent to a worker."""

import dataclasses
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from slstd_agents.harness.assignments import parse_assignments, parse_value
from slstd_agents.harness.user_code import split_reference


class Task:
    """`env_id` is a registered id, or `module:Env-v0` or `module:EnvClass`.

    The module may be in the current folder, or be a path to a `.py` file. `arguments` go to
    `gym.make`, so they may include `max_episode_steps`.
    """

    def __init__(self, env_id: str, arguments: Mapping[str, Any] | None = None) -> None:
        self.env_id = env_id
        self.arguments: dict[str, Any] = {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in (arguments or {}).items()
        }
        if self.arguments.get("render_mode") == "human":  # it would be saved, and slow every test
            raise ValueError("leave out render_mode=human: `slstd play` shows a trained agent")
        module, name = split_reference(env_id)
        creator: Any = None if name in gym.registry else getattr(module, name, None)
        self.spec = EnvSpec(name, creator) if callable(creator) else gym.spec(name)
        # A worker has neither this process's registrations nor its `__main__`.
        if isinstance(self.spec.entry_point, str):
            creator = load_env_creator(self.spec.entry_point)
            self.spec = dataclasses.replace(self.spec, entry_point=creator)

    def can_draw(self, render_mode: str) -> bool:
        """False only where the env's class says so. Gymnasium can show any frames in a window."""
        metadata = getattr(self.spec.entry_point, "metadata", None)
        modes = metadata.get("render_modes", []) if isinstance(metadata, dict) else [render_mode]
        return render_mode in modes or "rgb_array" in modes

    def make(self, render_mode: str | None = None) -> gym.Env:
        if render_mode and not self.can_draw(render_mode):
            raise ValueError(f"{self.env_id} cannot be drawn: it has no rgb_array render mode")
        drawing: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
        return gym.make(self.spec, **self.arguments | drawing)

    def notes(self) -> dict[str, Any]:
        """The task as JSON. Arguments are kept as they are typed, so a tuple stays a tuple."""
        texts = [_as_typed(key, value) for key, value in sorted(self.arguments.items())]
        return {"env_id": self.env_id, "env_args": texts}

    @classmethod
    def from_notes(
        cls, notes: Mapping[str, Any], env_id: str | None, arguments: Mapping[str, Any]
    ) -> Task:
        """The task that a saved file names, with any changes that the user asks for."""
        saved, texts = notes.get("env_id"), notes.get("env_args", [])
        if env_id is None:
            if not isinstance(saved, str):
                raise ValueError("the file does not name its environment: give one with --env")
            module, _, env_id = saved.rpartition(":")
            if ":" in saved and not (module in sys.modules and env_id in gym.registry):
                raise ValueError(
                    f"the file names {saved!r}, which would import and run a module. "
                    "If you trust that module, give the same id with --env."
                )
        is_same = env_id.rpartition(":")[2] == str(saved).rpartition(":")[2]
        return cls(env_id, {**parse_assignments(map(str, texts if is_same else [])), **arguments})


def _as_typed(key: str, value: Any) -> str:
    with suppress(ValueError):
        if repr(parse_value(repr(value))) == repr(value):
            return f"{key}={value!r}"
    raise TypeError(
        f"the env argument {key} cannot be saved with the results. Give numbers, "
        "quoted strings, lists or dicts, and others as the kwargs of gym.register."
    )
