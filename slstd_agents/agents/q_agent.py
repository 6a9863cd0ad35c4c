"""Agents that learn a value for each of a finite set of actions."""

import json
import random
import warnings
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.agents.agent import Agent
from slstd_agents.agents.policy import Policy
from slstd_agents.arrays import Floats
from slstd_agents.defaults import ModelTraits, Sizes, fitted_q, tables
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.experience.intake import Intake, read_transitions
from slstd_agents.learners.learner import Learner
from slstd_agents.learners.support import predictable_share, rests_on_log
from slstd_agents.learners.tabular.learner import TableLearner
from slstd_agents.learners.unlogged import UnloggedActions, has_own_outputs
from slstd_agents.learners.wild_rewards import warn_of_wild_rewards
from slstd_agents.logs import Transitions
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.model import Model, ValueFunction, require_model
from slstd_agents.models.solution import Solution
from slstd_agents.models.table import Table
from slstd_agents.persistence.descriptions import describe_arguments, rebuild_arguments
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Fixed, Settings, checked, is_ours, setting
from slstd_agents.spaces import ControlCodec, is_continuous

_ON_GRID = 1e-3  # of an actuator's half range: the rounding that a logged grid point may have
_OFF_GRID_SHARE = 0.1  # of a log's rows


class QSettings(Settings):
    epsilon: Any = setting(0.05, "chance of a random action, or a schedule", 0, 1, or_callable=True)
    exploration: Any = setting(None, "your own rule, in place of ε-greedy", or_callable=True)
    grid: int | None = setting(
        None, "points along each dimension of Box actions", 2, limits.ACTIONS, kind=int
    )


class QAgent(Agent, ActionValued):
    """An agent with a value for each of a finite set of actions. It cuts a `Box` into a grid.

    Args:
        model: One of `slstd_agents.models`. The default suits the spaces.

    Attributes:
        planner: The `Planner` that acts in its place after a log of a controller whose actions
            lie off the grid, or None.
    """

    model = Fixed[Model]()
    table_settings: ClassVar = tables.LEAST_SQUARES

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if hasattr(cls, "rule") and not hasattr(cls, "update_rule"):
            raise TypeError("only a one-pass agent, such as SLSTDQ or QLearning, takes a rule")
        super().__init_subclass__(kind)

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
        super().__init__(observation_space, action_space, gamma=gamma, seed=seed, **settings)
        self._number_actions(self.settings.grid)
        codec, actions = self.observation_codec, self.action_codec.n
        self._sizes = Sizes(codec.size, codec.input_size, actions)
        if model is None:
            is_tabular = Table.suits(codec, actions)
            model = self.table_model() if is_tabular else self.default_model(self._sizes)
        self.model = require_model(model)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(1)[0])
        function = self.model.bind(codec, actions, rng)
        counts = isinstance(model, Table)
        tuned = self.table_settings if counts else self.default_settings(function.traits)
        given = settings | {"grid": self.action_codec.grid}
        self.settings = self.settings_type.parse(type(self).__name__, given, tuned)
        if counts and not self._is_being_revived:
            self._refuse_unused_by_table(settings)
        seed = int(rng.integers(2**62))
        self.learner = self.new_table(function) if counts else self.new_learner(function, seed)

        places = ("episodes", "steps") if self.learner.follows_episodes else ()
        self._intake = Intake(codec, actions, *places)
        self._masked_row = with_fields(self._intake.row, actions, ["next_masks"])
        self._masks_seen = False
        is_ranked_by_learner = counts or has_own_outputs(function)
        avoids = getattr(self.settings, "avoid_unlogged", True) and not is_ranked_by_learner
        self._unlogged_actions = UnloggedActions(actions, tracks=avoids)
        self.planner: Any = None
        self._has_own_epsilon = "epsilon" in settings
        self._is_plain = self.settings.exploration is None and not callable(self.settings.epsilon)
        self._random = random.Random(int(rng.integers(2**62)))
        # Drawn ahead, so that a call that fails leaves the stream where it was.
        self._draw = self._random.random()
        self._mark_built()

    def _refuse_unused_by_table(self, given: dict[str, Any]) -> None:
        used = {*self.table_settings, *QSettings().as_dict()}
        if unused := sorted(given.keys() & self.settings_type.built_in() - used):
            raise ValueError(
                f"on a Table, {type(self).__name__} counts transitions and has no use for "
                f"{', '.join(unused)}. Leave that out, or pass model=Linear(Raw())."
            )

    @abstractmethod
    def default_model(self, sizes: Sizes) -> Model:
        """The model when the user gives none and a table does not suit."""

    @abstractmethod
    def default_settings(self, model: ModelTraits) -> dict[str, Any]: ...

    @abstractmethod
    def new_learner(self, function: ValueFunction, seed: int) -> Learner: ...

    def table_model(self) -> Model:
        return Table()

    def new_table(self, function: ValueFunction) -> Learner:
        """On a table the least-squares methods share one fixed point, so they share a learner."""
        return TableLearner(function, self.gamma)

    @property
    def epsilon(self) -> float:
        """The chance of a random action now: the setting, or its schedule's value at `steps`.

        After a controller's log, the default is held down to that log's share of random actions.
        """
        epsilon = self.settings.epsilon
        if callable(epsilon):
            return checked(f"epsilon at step {self.steps:,}", epsilon(self.steps), float, 0, 1)
        from_log = self.learner.from_log
        if from_log is None or self._has_own_epsilon:
            return epsilon
        return min(epsilon, max(from_log.random_share, fitted_q.LEAST_EPSILON))

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        if self.planner is not None:
            return self.planner.act(obs, mask=mask)
        self._write_obs(obs)
        return self.action_codec.action(self._explore(self._obs, self._allowed(mask)))

    def _explore(self, row: Floats, allowed: Floats) -> int:
        if self._is_plain and self.learner.from_log is None:
            index = self.learner.choose(row, allowed, self._draw, self.settings.epsilon)
        elif self.settings.exploration is None:
            index = self.learner.choose(row, allowed, self._draw, self.epsilon)
        else:
            index = self._follow_users_rule(row, allowed)
        self._draw = self._random.random()
        return index

    def _follow_users_rule(self, row: Floats, allowed: Floats) -> int:
        obs = self.observation_codec.decode(row)
        rng = np.random.default_rng(int(self._draw * 2**53))
        index = self.settings.exploration(self, obs, allowed != 0, rng)
        index = checked("the exploration rule's result", index, int, 0, len(allowed) - 1)
        if not allowed[index]:
            raise ValueError(f"the exploration rule chose action {index}, which the mask forbids")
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
        if self.planner is not None:
            step = obs, action, reward, next_obs, terminated, truncated
            self.planner.observe(*step, next_mask=next_mask)
            self.steps += 1
            return
        intake, learner, row = self._intake, self.learner, self._intake.row
        index = self.action_codec.index(action)
        intake.write(obs, index, reward, next_obs, terminated, truncated)
        if next_mask is None and self.mask_columns is not None and not terminated:
            next_mask = self._observed_masks(row.next_observations)[0]  # type: ignore[index]
        if next_mask is not None:
            mask = self.action_codec.mask(next_mask, "next_mask", may_be_empty=bool(terminated))
            row = self._masked_row
            row.next_masks[0] = mask
            self._note_masks(mask)
        if learner.follows_episodes:
            self.episodes.feed(row, learner.learn)
        else:
            learner.learn(row)
        if index in self._unlogged_actions.visits:
            self._unlogged_actions.count_step(index)
        self.steps += 1

    def _note_masks(self, masks: Floats) -> None:
        if not self._masks_seen and not masks.all():
            self._masks_seen = True
            self.learner.drop_action_gap()

    def fit(self, transitions: Transitions) -> Self:
        batch = read_transitions(transitions, self.observation_codec, self.action_codec, self.notes)
        if self.mask_columns is not None and not len(batch.next_masks):
            masks, goes_on = np.ones((len(batch.rewards), self.action_codec.n)), ~batch.terminated
            masks[goes_on] = self._observed_masks(batch.next_observations[goes_on])
            batch = batch._replace(next_masks=masks)
        unused = self.actions[np.bincount(batch.actions, minlength=self.action_codec.n) == 0]
        is_planned = self.planner is not None or self._needs_planner(transitions, batch)
        if len(unused) and not is_planned:
            warnings.warn(
                f"the transitions have no data for actions {unused.tolist()}", stacklevel=2
            )
        if self.learner.caps_rewards and not is_planned:  # a planner warns for itself
            warn_of_wild_rewards(batch)
        with self._all_or_nothing():
            if self.learner.needs_trajectories:
                batch = self.episodes.arrange(batch, np.random.default_rng([self.seed, self.steps]))
            self._note_masks(batch.next_masks)
            self.learner.fit(batch)
            self._unlogged_actions.count_log(batch)
            self.steps += len(batch.rewards)
            if is_planned:
                self._fit_planner(transitions)
        found = self.learner.from_log
        if (
            found
            and found.is_kept
            and found.random_share < fitted_q.ADVISED_EPSILON
            and not is_planned
        ):
            warnings.warn(
                "the log shows too little of other actions to improve on its controller, so the "
                "policy keeps the logged law: record a longer log with at least "
                f"{fitted_q.ADVISED_EPSILON:.0%} random actions, or go on with learn",
                stacklevel=2,
            )
        return self

    def _needs_planner(self, transitions: Transitions, batch: Batch) -> bool:
        """Whether the log is of a controller that no policy on the grid could follow."""
        space, codec = self.action_space, self.observation_codec
        if not (is_continuous(space) and rests_on_log(self.steps, batch)) or len(batch.next_masks):
            return False
        # A user's rule for updating or exploring would be left idle.
        has_own_rule = not is_ours(getattr(self, "rule", QAgent))
        has_own_method = has_own_rule or self.settings.exploration is not None
        if has_own_method or codec.discrete.all() or self.actions[0].size > limits.ACTUATORS:
            return False
        actuators = ControlCodec(space)
        controls = read_transitions(transitions, codec, actuators, dict(self.notes)).controls
        nearest = actuators.rows(self.actions, "actions")[batch.actions]
        if (np.abs(controls - nearest) > _ON_GRID).any(axis=1).mean() < _OFF_GRID_SHARE:
            return False
        least = fitted_q.LEAST_PREDICTABLE + fitted_q.CHANCE_ROWS / len(controls)
        return predictable_share(codec, batch.observations, controls) > least

    def _fit_planner(self, transitions: Transitions) -> None:
        if self.planner is None:
            spaces = self.observation_space, self.action_space
            kind: Any = self.kinds["planner"]  # its module imports this one
            self.planner = kind(*spaces, gamma=self.gamma, seed=self.seed)
            self.planner.episodes = self.episodes
        self.planner.notes = self.notes
        self.planner.fit(transitions)

    def greedy_policy(self) -> Policy:
        if self.planner is None:
            return Policy.of(self)
        self.planner.notes = self.notes
        return self.planner.greedy_policy()

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        source: Any = super() if self.planner is None else self.planner
        return source.predict(obs, state, episode_start, deterministic, action_masks=action_masks)

    def _greedy_actions(self, obs: Any, masks: Floats | None) -> np.ndarray:
        if self.planner is None:
            return super()._greedy_actions(obs, masks)
        return self.planner.predict(obs)[0]

    def q_std(self, obs: Any) -> Floats:
        """The uncertainty of `q_values`, in reward units. It shrinks where there is data."""
        rows, single = self._read(obs)
        deviations = self.learner.deviations(rows)
        return deviations[0] if single else deviations

    @property
    def covariance(self) -> Floats:
        """The p × p covariance of `theta`, from which `q_std` comes."""
        limits.require_matrices(self.solution().function.size, "ask for q_std")
        return self.learner.covariance()

    def solution(self) -> Solution:
        return self.learner.solution()

    @property
    def _unlogged(self) -> list[int]:  # type: ignore[override]
        return self._unlogged_actions.indices

    @property
    def diagnostics(self) -> dict[str, Any]:
        found = super().diagnostics | self.learner.diagnostics()
        if self.planner is not None:
            from_log = self.planner.diagnostics.get("from_log", "improved")
            return found | {"policy": "planner", "q_values": "of the grid", "from_log": from_log}
        if self.learner.from_log is not None:
            is_kept = self.learner.from_log.is_kept
            found["from_log"] = "kept the logged law" if is_kept else "improved"
        return found

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, model={self.model}, steps={self.steps})"

    def _choose_rows(self, rows: Floats, masks: Floats | None, deterministic: bool) -> np.ndarray:
        if deterministic:
            return super()._choose_rows(rows, masks, deterministic)
        allowed = [self._all_actions] * len(rows) if masks is None else masks
        return np.array(list(map(self._explore, rows, allowed, strict=True)), dtype=np.int64)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"model": self.model}

    def _snapshot(self) -> Snapshot:
        planned: Snapshot = {}
        if self.planner is not None:
            text = json.dumps(describe_arguments(self.planner._arguments())).encode()
            planned = nested("planner", self.planner._snapshot())
            planned["planner_arguments"] = np.frombuffer(text, np.uint8)
        return super()._snapshot() | {
            **planned,
            "has_own_epsilon": self._has_own_epsilon,
            "masks_seen": self._masks_seen,
            "random": np.array(self._random.getstate()[1], dtype=np.int64),
            "draw": self._draw,
            **nested("unlogged", self._unlogged_actions.snapshot()),
            **nested("learner", self.learner.snapshot()),
        }

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        self._masks_seen = saved.flag("masks_seen")
        twister = saved.indices("random", (625,), 0, 2**32 - 1)
        self._random.setstate((3, tuple(twister.tolist()), None))
        self._draw = saved.number("draw", 0, np.nextafter(1, 0))
        self._unlogged_actions.restore(saved.within("unlogged"))
        self.learner.restore(saved.within("learner"))
        if self._masks_seen:
            self.learner.drop_action_gap()
        # An earlier file does not say, so its epsilon stands.
        self._has_own_epsilon = "has_own_epsilon" not in saved or saved.flag("has_own_epsilon")
        if "planner_arguments" in saved:
            described = json.loads(saved.take("planner_arguments", np.uint8, (None,)).tobytes())
            arguments = rebuild_arguments(described, {}) | {
                "observation_space": self.observation_space,
                "action_space": self.action_space,
            }
            self.planner = self.kinds["planner"]._revive(arguments, saved.within("planner"), {})
            self.episodes = self.planner.episodes
