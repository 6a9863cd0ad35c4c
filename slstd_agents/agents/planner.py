"""The agent that learns a model of its task, and plans with it."""

from typing import Any, Self

import numpy as np
from gymnasium import Space

from slstd_agents.agents.agent import Agent
from slstd_agents.agents.planned_policy import PlannedActions, PlannedPolicy
from slstd_agents.arrays import Floats
from slstd_agents.defaults import planner as tuned
from slstd_agents.experience.intake import Intake, read_transitions
from slstd_agents.learners.planning.iteration import action_values
from slstd_agents.learners.planning.learner import PlanningLearner
from slstd_agents.logs import Transitions
from slstd_agents.models.acting import Acting
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting
from slstd_agents.spaces import ActionCodec
from slstd_agents.spaces.controls import refuse_mask


class PlannerSettings(Settings):
    noise: float = setting(tuned.NOISE, "deviation of exploring noise, in half ranges", 0, 10)
    epsilon: float = setting(tuned.EPSILON, "chance of a random discrete action", 0, 1)
    warmup: int = setting(tuned.WARMUP, "random steps before the first fit", 1, 10**9)
    capacity: int | None = setting(None, "transitions kept", 100, 10_000_000, kind=int)


class Planner(Agent, Acting, kind="planner"):
    """Learns the dynamics, reward and termination, and gets its values and policy from them.

    `Box` actions are continuous, with up to 12 actuators. Discrete ones work too.
    """

    settings_type = PlannerSettings

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        gamma: float = 0.99,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, gamma=gamma, seed=seed, **settings)
        self._prepare_reading()
        codec, outputs = self.observation_codec, PlannedActions(action_space)
        if self.settings.capacity is None:
            rows = min(tuned.STORE_BYTES // (8 * (2 * codec.size + outputs.size + 5)), 200_000)
            self.settings = self.settings_type.parse("Planner", settings | {"capacity": rows})
        self.outputs = outputs
        self.learner = PlanningLearner(
            codec,
            outputs.size,
            is_discrete=outputs.is_discrete,
            capacity=self.settings.capacity,
            warmup=self.settings.warmup,
            gamma=self.gamma,
            seed=self.seed,
        )
        fields = ("episodes", "steps") + (() if outputs.is_discrete else ("controls",))
        self._intake = Intake(codec, outputs.size, *fields)
        self._noise, self._draws = np.zeros(outputs.size), 0
        self._policy: tuple[int, PlannedPolicy] | None = None
        self._mark_built()

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        refuse_mask(mask, "mask")
        self._write_obs(obs)
        return self._explore(self._obs)

    def _explore(self, row: Floats) -> Any:
        learner, rng = self.learner, np.random.default_rng([self.seed, 1, self._draws])
        self._draws += 1
        if self.outputs.is_discrete:
            is_random = not learner.refits or rng.random() < self.settings.epsilon
            return self.outputs.action(
                rng.random(self.outputs.size) if is_random else learner.explore(row)
            )
        fresh = rng.standard_normal(self.outputs.size) * np.sqrt(1 - tuned.NOISE_MEMORY**2)
        self._noise = tuned.NOISE_MEMORY * self._noise + fresh
        if not learner.refits:
            return self.outputs.action(0.7 * self._noise)
        return self.outputs.action(
            learner.explore(row).clip(-1, 1) + self.settings.noise * self._noise
        )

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
        refuse_mask(next_mask, "next_mask")
        codec, row, index = self.outputs.codec, self._intake.row, 0
        if isinstance(codec, ActionCodec):
            index = codec.index(action)
        else:
            row.controls[0] = codec.controls(action)
        self._intake.write(obs, index, reward, next_obs, terminated, truncated)
        self.episodes.feed(row, self.learner.learn)
        self.steps += 1

    def fit(self, transitions: Transitions) -> Self:
        batch = read_transitions(
            transitions, self.observation_codec, self.outputs.codec, self.notes
        )
        self.learner.fit(batch)
        self.steps += len(batch.rewards)
        return self

    def greedy_policy(self) -> PlannedPolicy:
        policy, units = PlannedPolicy(self.observation_space, self.action_space), self.learner.units
        policy._adopt(self.learner.plan, (units.lowest, units.highest))
        policy.notes = dict(self.notes)
        return policy

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        if deterministic:
            if self._policy is None or self._policy[0] != self.learner.refits:
                self._policy = self.learner.refits, self.greedy_policy()
            return self._policy[1].predict(obs, state, action_masks=action_masks)
        refuse_mask(action_masks, "action_masks")
        rows, single = self._read(obs)
        actions = np.array([self._explore(row) for row in rows])
        return actions[0] if single else actions, state

    def value(self, obs: Any, action: Any = None) -> Any:
        """The discounted return of `action`, or of the greedy one, for one observation or a batch."""
        rows, single = self._read(obs)
        learner = self.learner
        controls = self._controls(
            self.predict(rows if not single else obs)[0] if action is None else action, len(rows)
        )
        world, critic = learner.solved.world, learner.solved.critic
        values = action_values(
            world, critic, learner.units.states(rows), controls.T.astype("f"), self.gamma
        )
        values = values.astype(np.float64) * learner.units.reward_unit
        return float(values[0]) if single else values

    def _controls(self, actions: Any, count: int) -> Floats:
        codec, actions = self.outputs.codec, np.reshape(actions, (count, -1))
        if isinstance(codec, ActionCodec):
            return np.eye(codec.n)[codec.indices(actions, "action")]
        return codec.rows(actions, "action")

    @property
    def diagnostics(self) -> dict[str, Any]:
        learner = self.learner
        policy = "law" if learner.solved.uses_law else "search"
        return super().diagnostics | {
            "stored": len(learner.store),
            "refits": learner.refits,
            "policy": policy,
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, steps={self.steps})"

    def _snapshot(self) -> Snapshot:
        own = {"noise": self._noise, "draws": self._draws}
        return super()._snapshot() | own | nested("learner", self.learner.snapshot())

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        saved.fill({"noise": self._noise})
        self._draws = saved.count("draws")
        self.learner.restore(saved.within("learner"))
