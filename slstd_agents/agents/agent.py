"""The interface that every agent shares, whatever its actions."""

import inspect
from abc import ABCMeta, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

from gymnasium import Space

from slstd_agents.experience.episodes import Episodes
from slstd_agents.logs import Transitions
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.rollout.history import History
from slstd_agents.rollout.training import TrainingLoop
from slstd_agents.settings import Fixed, checked, checked_seed, is_ours
from slstd_agents.spaces import ObservationCodec


class AgentType(ABCMeta):
    """Gives every agent's class `memory=`, with no word of it in any constructor."""

    remembering: ClassVar[Any]  # `RememberingAgent`, which is itself an `Agent`

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        if "memory" in keywords and not cls.has_own_memory():
            if keywords["memory"] is not None:
                return AgentType.remembering(cls, *arguments, **keywords)
            del keywords["memory"]
        return super().__call__(*arguments, **keywords)

    def has_own_memory(cls: Any) -> bool:
        """Whether the class has a setting or an argument of that name, and so keeps it."""
        own = cls.settings_type.__dataclass_fields__ | cls.__signature__.parameters
        return "memory" in own

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        """The constructor's, which `__call__` would hide."""
        return inspect.signature(partial(cls.__init__, None))


class Agent(Saveable, TrainingLoop, metaclass=AgentType):
    """Something that acts, and learns from transitions.

    Args:
        gamma: The discount.
        seed: Settles every random choice. The default is a fresh one.
        settings: Those that `slstd settings NAME` lists. Every agent takes `memory`: None, a
            number of past steps to remember, or "auto". With one, it is a `RememberingAgent`.

    Attributes:
        settings: The settings in use, defaults included.
        steps: The number of transitions seen.
        history: The returns and evaluations that `learn` has seen.
        notes: Any JSON that you want kept in the saved file.
    """

    gamma = Fixed[float]()
    settings: Any
    episodes: Episodes

    def __init_subclass__(cls, kind: str | None = None) -> None:
        is_nameless = not (is_ours(cls) or hasattr(cls, "kind"))
        super().__init_subclass__(kind or (cls.__name__ if is_nameless else None))

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gamma: float = 0.99,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        self._start_building()
        if "memory" in settings and "memory" not in self.settings_type.__dataclass_fields__:
            raise TypeError(
                f"give memory= in the call of {type(self).__name__}, and leave it out of its "
                "__init__: it wraps the whole agent"
            )
        self.gamma = checked("gamma", gamma, float, 0, 1)
        self.seed = checked_seed(seed)
        self.settings = self.settings_type.parse(type(self).__name__, settings)
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec = ObservationCodec(observation_space)
        self.episodes = Episodes(self.observation_codec.size)
        self.steps, self.history, self.notes = 0, History(), {}
        self._mark_built()

    @abstractmethod
    def fit(self, transitions: Transitions) -> Self:
        """Learn from a data set, on top of whatever has been learned before."""

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Counts of what the agent has done, such as updates that a guard dropped."""
        return {"steps": self.steps}

    def _arguments(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "gamma": self.gamma,
            "seed": self.seed,
            **self.settings.as_dict(),
        }

    @classmethod
    def _revive(
        cls, arguments: dict[str, Any], arrays: Mapping[str, Any] | SavedArrays, notes: Any
    ) -> Self:
        if "memory" in arguments and not cls.has_own_memory():
            return AgentType.remembering._revive_around(cls, arguments, arrays, notes)
        return super()._revive(arguments, arrays, notes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, steps={self.steps})"

    def _snapshot(self) -> Snapshot:
        return {"steps": self.steps, **nested("episodes", self.episodes.snapshot())}

    def _restore(self, saved: SavedArrays) -> None:
        self.steps = saved.count("steps")
        self.episodes.restore(saved.within("episodes"))
