"""The interface that every agent shares."""

import dataclasses
import random
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.agents.policy import Policy
from slstd_agents.arrays import Floats
from slstd_agents.experience.intake import Intake, read_transitions
from slstd_agents.learners.learner import Learner, Solution
from slstd_agents.learners.tabular.learner import TableLearner
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.model import Model, ValueFunction, require_model
from slstd_agents.models.table import Table
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.rollout.history import History
from slstd_agents.rollout.training import train
from slstd_agents.settings import Settings, checked, checked_seed, setting

if TYPE_CHECKING:
    from slstd_agents.logs import Transitions


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    epsilon: float = setting(0.05, "chance of a random action in `act`", 0, 1)
    grid: int | None = setting(
        None, "points along each dimension of Box actions", 2, limits.ACTIONS, kind=int
    )


class Agent(ActionValued):
    """`Agent(observation_space, action_space, *, gamma=0.99, model=None, seed=None, **settings)`.

    The class's `settings_type` lists its settings.
    """

    settings_type: ClassVar[type[AgentSettings]]
    table_settings: ClassVar[dict[str, Any]] = {"epsilon": 0.02}  # its defaults with a `Table`
    settings: Any

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gamma: float = 0.99,
        model: Model | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        self.gamma: float = checked("gamma", gamma, float, 0, 1)
        self.seed = checked_seed(seed)
        name = type(self).__name__
        grid = self.settings_type.parse(name, settings).grid
        super().__init__(observation_space, action_space, grid)
        if model is None:
            tabular = Table.suits(self.observation_codec, self.action_codec.n)
            model = Table() if tabular else self.default_model()
        self.model = require_model(model)
        tabular = isinstance(model, Table)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(1)[0])
        function = self.model.bind(self.observation_codec, self.action_codec.n, rng)
        defaults = self.table_settings if tabular else self.default_settings(function)
        chosen = defaults | settings | {"grid": self.action_codec.grid}
        self.settings = self.settings_type.parse(name, chosen)
        seed = int(rng.integers(2**62))
        self.learner = self.new_table(function) if tabular else self.new_learner(function, seed)
        self.steps = 0  # transitions seen
        self.history = History()
        self._intake = Intake(self.observation_codec, self.action_codec.n)
        self._masks_seen = False
        self._random = random.Random(int(rng.integers(2**62)))
        # Drawn ahead, so that a call that fails leaves the stream where it was.
        self._draw = self._random.random()

    @abstractmethod
    def default_model(self) -> Model:
        """The model for these spaces when the user gives none and a table does not suit."""

    def default_settings(self, function: ValueFunction) -> dict[str, Any]:
        """Defaults that differ from those of `settings_type`, perhaps by the kind of model."""
        return {}

    @abstractmethod
    def new_learner(self, function: ValueFunction, seed: int) -> Learner: ...

    def new_table(self, function: ValueFunction) -> Learner:
        """On a table the least-squares methods share one fixed point, so they share a learner."""
        return TableLearner(function, self.gamma)

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        """An exploring action, among those that `mask` allows."""
        self._write_obs(obs)
        allowed = self._all_actions if mask is None else self.action_codec.mask(mask, "mask")
        return self.action_codec.action(self._explore(self._obs, allowed))

    def _explore(self, row: Floats, allowed: Floats) -> int:
        index = self.learner.choose(row, allowed, self._draw, self.settings.epsilon)
        self._draw = self._random.random()
        if allowed is not self._all_actions:
            self._note_masks(allowed)
        return index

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
        intake = self._intake
        intake.write(obs, self.action_codec.index(action), reward, next_obs, terminated, truncated)
        if next_mask is None:
            self.learner.learn(intake.plain)
        else:
            mask = self.action_codec.mask(next_mask, "next_mask", may_be_empty=bool(terminated))
            intake.full.next_choices[0] = mask
            self._note_masks(mask)
            self.learner.learn(intake.full)
        self.steps += 1

    def _note_masks(self, masks: Floats) -> None:
        if not self._masks_seen and not masks.all():
            self._masks_seen = True
            self.learner.expect_masks()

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

    def fit(self, transitions: "Transitions") -> Self:
        """Learn from a data set, on top of whatever has been learned before."""
        batch = read_transitions(transitions, self.observation_codec, self.action_codec)
        unused = self.actions[np.bincount(batch.actions, minlength=self.action_codec.n) == 0]
        if len(unused):
            warnings.warn(
                f"the transitions have no data for actions {unused.tolist()}", stacklevel=2
            )
        with self._all_or_nothing():
            self._note_masks(batch.next_choices)
            self.learner.fit(batch)
            self.steps += len(batch.rewards)
        return self

    def greedy_policy(self) -> Policy:
        """The present greedy policy, frozen: later learning does not change it."""
        return Policy.of(self)

    def q_std(self, obs: Any) -> Floats:
        """The uncertainty of `q_values`, in reward units. It shrinks where there is data."""
        rows, single = self._read(obs)
        deviations = self.learner.deviations(rows)
        return deviations[0] if single else deviations

    def solution(self) -> Solution:
        return self.learner.solution()

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Counts of what the learner has done, such as updates that a guard dropped."""
        return {"steps": self.steps, **self.learner.diagnostics()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, model={self.model}, steps={self.steps})"

    def _choose_rows(self, rows: Floats, masks: Floats | None, deterministic: bool) -> np.ndarray:
        if deterministic:
            return super()._choose_rows(rows, masks, deterministic)
        allowed = [self._all_actions] * len(rows) if masks is None else masks
        return np.array(list(map(self._explore, rows, allowed)), dtype=np.int64)

    def _arguments(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "gamma": self.gamma,
            "model": self.model,
            "seed": self.seed,
            **dataclasses.asdict(self.settings),
        }

    def _snapshot(self) -> Snapshot:
        return {
            "steps": self.steps,
            "masks_seen": self._masks_seen,
            "random": np.array(self._random.getstate()[1], dtype=np.int64),
            "draw": self._draw,
            **nested("learner", self.learner.snapshot()),
        }

    def _restore(self, saved: SavedArrays) -> None:
        self.steps, self._masks_seen = saved.count("steps"), saved.flag("masks_seen")
        twister = saved.indices("random", (625,), 0, 2**32 - 1)
        self._random.setstate((3, tuple(twister.tolist()), None))
        self._draw = saved.number("draw", 0, np.nextafter(1, 0))
        self.learner.restore(saved.within("learner"))
