"""An agent learning in an env, a step at a time. `learn` and the SB3 classes both drive this."""

import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from gymnasium import Space, spaces

from slstd_agents.models.acting import Acting
from slstd_agents.rollout import EnvStep, Runner, normalization, own_seed
from slstd_agents.rollout.history import History

_TRAINING = 1


class EpisodeFollower(Protocol):
    env_index: int | None  # from which the next transition comes

    def forget_envs(self, *indices: int) -> None: ...


class Trainable(ABC):
    """What training needs of an agent."""

    kind: ClassVar[str]
    observation_space: Space[Any]
    action_space: Space[Any]
    seed: int
    steps: int
    history: History
    notes: dict[str, Any]
    episodes: EpisodeFollower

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
    def greedy_policy(self) -> Callable[..., Any]:
        """The present greedy policy, frozen: later learning does not change it."""


class Trainer:
    """Within `with trainer:`, Ctrl-C waits for the update in hand. A second Ctrl-C does not."""

    def __init__(self, agent: Trainable, runner: Runner) -> None:
        require_same_task(agent, runner)
        self.agent, self.runner = agent, runner
        self._choosers: list[Callable[..., Any]] = [self._act] * runner.num_envs
        if isinstance(agent, Acting) and agent.remembers:
            self._choosers = [partial(self._act_in, index) for index in range(runner.num_envs)]
        self._updating = self._interrupted = False
        self._usual_handler: Any = None
        self._lost_steps = 0
        self._normalizers = normalization.Normalizers(runner.env) or None

    def next_seed(self, source: int | None = None) -> int:
        """A seed for the env. It moves on as the agent learns, so that no episode repeats."""
        return own_seed(self.agent.seed if source is None else source, _TRAINING, self.agent.steps)

    def begin(self) -> None:
        """Call this after each reset of the runner."""
        self.agent.episodes.forget_envs(*range(self.runner.num_envs))
        self._returns, self._lengths = [0.0] * self.runner.num_envs, [0] * self.runner.num_envs

    def advance(self, stop: float = np.inf) -> int:
        """Step every env once, and learn up to step `stop`. Returns how many episodes ended."""
        if self.runner.was_reset_elsewhere():
            self.runner.reset()
            self.begin()
        agent, returns, lengths = self.agent, self._returns, self._lengths
        steps, ended = self._step(), 0
        episodes, self._updating = agent.episodes, True
        try:
            for index, obs, action, reward, next_obs, terminated, truncated, mask in steps:
                if agent.steps >= stop or self._interrupted:
                    break
                if next_obs is None:
                    self._note_lost_step()
                    episodes.forget_envs(index)
                else:
                    episodes.env_index = index
                    agent.observe(
                        obs, action, reward, next_obs, terminated, truncated, next_mask=mask
                    )
                returns[index] += reward
                lengths[index] += 1
                if terminated or truncated:
                    agent.history.add_episode(agent.steps, returns[index], lengths[index])
                    returns[index], lengths[index] = 0.0, 0
                    ended += 1
        finally:
            episodes.env_index, self._updating = None, False
        if self._interrupted:
            self._interrupted = False
            self._usual_handler(signal.SIGINT, None)
        return ended

    def _step(self) -> list[EnvStep]:
        normalizers, notes = self._normalizers, self.agent.notes
        if normalizers is None:
            if normalization.NOTE in notes:
                _require_same_statistics([], notes[normalization.NOTE]["parts"])
            return self.runner.step(self._choosers)
        normalizers.require_frozen("env")
        parts = normalizers.statistics()
        steps = self.runner.step(self._choosers)
        # In another process, a change is the only sign that the statistics are moving.
        _require_same_statistics(normalizers.statistics(), parts)
        if normalization.NOTE in notes:
            _require_same_statistics(parts, notes[normalization.NOTE]["parts"])
        elif parts:
            notes[normalization.NOTE] = {"parts": parts, "is_last": normalizers.come_last()}
        return steps

    def _act(self, obs: Any, mask: Any) -> Any:
        return self.agent.act(obs, mask=mask)

    def _act_in(self, index: int, obs: Any, mask: Any) -> Any:
        self.agent.episodes.env_index = index
        try:
            return self.agent.act(obs, mask=mask)
        finally:
            self.agent.episodes.env_index = None

    def _note_lost_step(self) -> None:
        self._lost_steps += 1
        if self._lost_steps > 100 + self.agent.steps:
            raise ValueError(
                "most steps are lost, because the env is reset before its last observation and "
                "mask can be read. Make the env return a copy of its observation and its info, "
                'with any mask in info["action_mask"].'
            )

    def __enter__(self) -> Self:
        self._interrupted, self._usual_handler = False, signal.getsignal(signal.SIGINT)
        if self._can_handle_signals():
            signal.signal(signal.SIGINT, self._on_interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        if self._can_handle_signals():
            signal.signal(signal.SIGINT, self._usual_handler)

    def _can_handle_signals(self) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and callable(self._usual_handler)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._updating and not self._interrupted:
            self._interrupted = True
        else:
            self._usual_handler(number, frame)


def require_same_task(agent: Trainable, runner: Runner, name: str = "env") -> None:
    """Refuse an env whose observations or actions are not the agent's."""
    for what, ours, theirs, bounds_matter in (
        ("observations", agent.observation_space, runner.observation_space, False),
        ("actions", agent.action_space, runner.action_space, True),
    ):
        if not _alike(ours, theirs, bounds_matter):
            hint = ""
            if hasattr(runner.env, "single_action_space"):
                hint = ". Make the agent from single_observation_space and single_action_space"
            raise ValueError(
                f"the agent's {what} are in {ours}, but {name}'s are in {theirs}{hint}"
            )
    normalization.Normalizers(runner.env).require_frozen(name)


def _require_same_statistics(present: list[dict[str, Any]], earlier: list[dict[str, Any]]) -> None:
    if present != earlier:
        raise ValueError(
            "the env does not normalise observations as it did before, which would change the "
            f"meaning of those already learned from. {normalization.ADVICE}"
        )


def _alike(ours: Space[Any], theirs: Space[Any], bounds_matter: bool) -> bool:
    if isinstance(ours, spaces.Dict) and isinstance(theirs, spaces.Dict):
        same_keys = set(ours.spaces) == set(theirs.spaces)
        return same_keys and all(_alike(ours[k], theirs[k], bounds_matter) for k in ours.spaces)
    if isinstance(ours, spaces.Tuple) and isinstance(theirs, spaces.Tuple):
        pairs = zip(ours.spaces, theirs.spaces, strict=False)
        return len(ours) == len(theirs) and all(_alike(*pair, bounds_matter) for pair in pairs)
    if isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box):
        bounds = (ours.low, ours.high), (theirs.low, theirs.high)
        return ours.shape == theirs.shape and (not bounds_matter or np.allclose(*bounds))
    if isinstance(ours, spaces.Discrete) and isinstance(theirs, spaces.Discrete):
        return bool(ours.n == theirs.n and ours.start == theirs.start)
    return ours == theirs
