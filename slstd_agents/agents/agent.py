"""The interface that every agent shares, whatever its actions."""

from abc import abstractmethod
from typing import Any, Self

from gymnasium import Space

from slstd_agents.experience.episodes import Episodes
from slstd_agents.logs import Transitions
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.rollout.history import History
from slstd_agents.rollout.training import TrainingLoop
from slstd_agents.settings import Fixed, checked, checked_seed, is_ours
from slstd_agents.spaces import ObservationCodec


class Agent(Saveable, TrainingLoop):
    """Something that acts, and learns from transitions.

    Args:
        gamma: The discount.
        seed: Settles every random choice. The default is a fresh one.
        settings: Those that `slstd settings NAME` lists.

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, steps={self.steps})"

    def _snapshot(self) -> Snapshot:
        return {"steps": self.steps, **nested("episodes", self.episodes.snapshot())}

    def _restore(self, saved: SavedArrays) -> None:
        self.steps = saved.count("steps")
        self.episodes.restore(saved.within("episodes"))
