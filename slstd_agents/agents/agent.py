"""The interface that every agent shares, whatever its actions."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

from gymnasium import Space

from slstd_agents.experience.episodes import Episodes
from slstd_agents.logs import Transitions
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.rollout.history import History
from slstd_agents.rollout.training import train
from slstd_agents.settings import checked, checked_seed
from slstd_agents.spaces import ObservationCodec


class Agent(Saveable):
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

    settings: Any

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gamma: float = 0.99,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        self.gamma: float = checked("gamma", gamma, float, 0, 1)
        self.seed = checked_seed(seed)
        self.settings = self.settings_type.parse(type(self).__name__, settings)
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_codec = ObservationCodec(observation_space)
        self.episodes = Episodes(self.observation_codec.size)
        self.steps, self.history, self.notes = 0, History(), {}

    @abstractmethod
    def act(self, obs: Any, *, mask: Any = None) -> Any:
        """An exploring action, among those that `mask` allows."""

    @abstractmethod
    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        next_mask: Any = None,
    ) -> None:
        """Learn from one transition, whoever chose the action. A time limit is `truncated`."""

    @abstractmethod
    def fit(self, transitions: Transitions) -> Self:
        """Learn from a data set, on top of whatever has been learned before."""

    @abstractmethod
    def greedy_policy(self) -> Callable[..., Any]:
        """The present greedy policy, frozen: later learning does not change it."""

    def learn(
        self,
        env: Any,
        steps: int,
        *,
        progress: bool = False,
        callback: Callable[[Any], Any] | None = None,
        eval_every: int | None = None,
        eval_env: Any = None,
        eval_episodes: int = 10,
        seed: int | None = None,
    ) -> Self:
        """Reset `env`, then act and learn for `steps` transitions. `history` keeps the returns.

        Args:
            env: An Env, its id, a Gymnasium vector env or an SB3 VecEnv.
            progress: Show a bar with the latest return.
            callback: Called with the agent after each `env.step`. Returning False stops the run.
            eval_every: Evaluate the greedy policy at each multiple of this many steps and at the
                end, for `eval_episodes` episodes. `history.best_policy` is the best one.
            eval_env: Where to evaluate. The default is a copy of `env`.
            seed: For the first reset. The default follows from the agent's seed and its steps.
        """
        train(
            self,
            env,
            steps,
            progress=progress,
            callback=callback,
            eval_every=eval_every,
            eval_env=eval_env,
            eval_episodes=eval_episodes,
            seed=seed,
        )
        return self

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

    def _snapshot(self) -> Snapshot:
        return {"steps": self.steps, **nested("episodes", self.episodes.snapshot())}

    def _restore(self, saved: SavedArrays) -> None:
        self.steps = saved.count("steps")
        self.episodes.restore(saved.within("episodes"))
