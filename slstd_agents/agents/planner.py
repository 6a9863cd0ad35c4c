"""The agent that learns a model of its task, and plans with it."""

import json
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space

from slstd_agents.agents.agent import Agent
from slstd_agents.agents.planned_policy import PlannedActions, PlannedPolicy
from slstd_agents.agents.policy import Policy
from slstd_agents.agents.replay import FittedQ
from slstd_agents.arrays import Floats
from slstd_agents.defaults import logs
from slstd_agents.defaults import planner as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.experience.intake import Intake, read_transitions
from slstd_agents.learners.planning import queries
from slstd_agents.learners.planning.learner import Caution, PlanningLearner
from slstd_agents.learners.planning.solving import LAW, POLICIES
from slstd_agents.learners.wild_rewards import warn_of_wild_rewards
from slstd_agents.logs import Transitions
from slstd_agents.models.acting import Acting
from slstd_agents.persistence.descriptions import describe_arguments, rebuild_arguments
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Settings, setting
from slstd_agents.spaces import ActionCodec, ControlCodec
from slstd_agents.spaces.controls import refuse_mask
from slstd_agents.spaces.masks import MASK


class PlannerSettings(Settings):
    noise: float = setting(tuned.NOISE, "deviation of the exploring noise, in half ranges", 0, 10)
    epsilon: float = setting(tuned.EPSILON, "chance of a random discrete action", 0, 1)
    warmup: int = setting(tuned.WARMUP, "random steps before the first fit", 1, 10**9)
    capacity: int | None = setting(None, "transitions kept", 100, 10_000_000, kind=int)
    hand_over: bool = setting(True, "let FittedQ take over if the model proves poor")


class Forecast(NamedTuple):
    """What a `Planner` expects of one step, or of each in a batch.

    Attributes:
        next_obs: The next observation, as a flat row of numbers.
        reward: The reward.
        termination: The chance that the episode ends.
    """

    next_obs: Floats
    reward: Any
    termination: Any


class ModelErrors(NamedTuple):
    """Root-mean-square errors over the deviation of what is predicted: 0 is exact, 1 is no use.

    Attributes:
        changes: For each number in an observation, of its change in a step.
        reward: Of the rewards of steps that do not end the episode.
    """

    changes: Floats
    reward: float


class Planner(Agent, Acting, kind="planner"):
    """Learns the dynamics, reward and termination, and gets its values and policy from them.

    `Box` actions are continuous, with up to 12 actuators. Discrete ones work too.

    Attributes:
        successor: The `FittedQ` that has taken over where a model does not suit, or None.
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
            rows = tuned.STORE_BYTES // (8 * (2 * codec.size + outputs.size + 5))
            chosen = settings | {"capacity": min(rows, tuned.MOST_ROWS)}
            self.settings = self.settings_type.parse(type(self).__name__, chosen)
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
        self.successor: FittedQ | None = None
        has_mask = any(part.path[:1] == (MASK,) for part in codec.parts)
        if outputs.is_discrete and (has_mask or codec.discrete.any()):  # no smooth model suits
            self._hand_over()
        self._mark_built()

    def _hand_over(self) -> FittedQ:
        """To a `FittedQ` that learns all the kept transitions, and from then on acts alone."""
        spaces, rows = (self.observation_space, self.action_space), self.learner.store.rows
        settings = {"capacity": self.settings.capacity}
        if self.settings.epsilon != tuned.EPSILON:  # the user's own
            settings["epsilon"] = self.settings.epsilon
        if self.observation_codec.discrete.all():
            del settings["capacity"]  # a table counts transitions, and keeps none
        successor = FittedQ(*spaces, gamma=self.gamma, seed=self.seed, **settings)
        if isinstance(codec := self.outputs.codec, ControlCodec) and len(rows.rewards):
            actions = successor.action_codec.indices(codec.actions(rows.controls), "actions")
            rows = rows._replace(actions=actions, controls=rows.controls[:0])
        if rows.logged.any():
            successor.learner.fit(rows)
        elif len(rows.rewards):
            successor.learner.learn(rows)
        successor.steps, successor.episodes, self.successor = self.steps, self.episodes, successor
        return successor

    def _judge_model(self) -> None:
        solved = self.learner.solved
        if (
            not self.settings.hand_over
            or self.learner.caution
            or len(self.learner.store) < tuned.ROWS_TO_JUDGE
        ):
            return
        if self.outputs.is_discrete:
            is_poor = float(solved.errors.max()) > tuned.POOR_MODEL
        else:
            # A grid costs much, so it is kept for endings, and jumps that spoil the reward.
            rewards = self.learner.store.rows.rewards[~self.learner.store.rows.terminated]
            error = solved.errors[-1] * np.linalg.norm(
                rewards - rewards.sum() / max(len(rewards), 1)
            )
            is_poor = solved.world.can_end and error > tuned.POOR_MODEL * np.linalg.norm(rewards)
            is_poor &= solved.policy != LAW and self.outputs.size <= tuned.GRID_ACTUATORS
            is_poor &= self.learner.has_jumps()
        if is_poor:
            self._hand_over()

    def _delegate(self, mask: Any, name: str, may_be_empty: bool = False) -> FittedQ | None:
        """The successor, if there is one. A mask calls for one, since the model knows no masks."""
        if not self.outputs.is_discrete:
            refuse_mask(mask, name)
        elif self.successor is None and mask is not None:
            codec: Any = self.outputs.codec
            if not codec.mask(mask, name, may_be_empty=may_be_empty).all():
                self._hand_over()
        return self.successor

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        self._write_obs(obs)
        if successor := self._delegate(mask, "mask"):
            return successor.act(obs, mask=mask)
        return self._explore(self._obs)

    def _explore(self, row: Floats) -> Any:
        learner, outputs = self.learner, self.outputs
        rng, self._draws = np.random.default_rng([self.seed, 1, self._draws]), self._draws + 1
        if outputs.is_discrete:
            is_random = not learner.refits or rng.random() < self.settings.epsilon
            return outputs.action(rng.random(outputs.size) if is_random else learner.explore(row))
        fresh = rng.standard_normal(outputs.size)
        self._noise = tuned.NOISE_MEMORY * self._noise + fresh * np.sqrt(1 - tuned.NOISE_MEMORY**2)
        if not learner.refits:
            return outputs.action(tuned.WARMUP_NOISE * self._noise)
        noise = self.settings.noise * self._noise
        if learner.caution is not None and self.settings.noise == tuned.NOISE:  # not the user's own
            noise = np.minimum(learner.caution.noise, tuned.NOISE) * fresh
        return outputs.action(learner.explore(row).clip(-1, 1) + noise)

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
        codec, row, index = self.outputs.codec, self._intake.row, 0
        if isinstance(codec, ActionCodec):
            index = codec.index(action)
        else:
            row.controls[0] = codec.controls(action)
        self._intake.write(obs, index, reward, next_obs, terminated, truncated)
        refits = self.learner.refits
        if successor := self._delegate(next_mask, "next_mask", bool(terminated)):
            step = obs, action, reward, next_obs, terminated, truncated
            successor.observe(*step, next_mask=next_mask)
        else:
            self.episodes.feed(row, self.learner.learn)
        self.steps += 1
        if self.learner.refits > refits:
            self._judge_model()

    def fit(self, transitions: Transitions) -> Self:
        with self._all_or_nothing():
            batch = self._read_log(transitions, self.notes)
            if self.successor is None and self._is_partial(batch):
                self._hand_over()
            self.steps += len(batch.rewards)
            if self.successor is None:
                warn_of_wild_rewards(batch)
                self.learner.fit(batch)
                if (caution := self.learner.caution) and not caution.has_improved:
                    self._suggest_experiment(caution)
                self._judge_model()
            else:
                self.successor.notes = self.notes
                self.successor.fit(transitions)
        return self

    def _suggest_experiment(self, caution: Caution) -> None:
        if caution.lacks_memory:
            warnings.warn(
                "the logged controller and the plant have a state that the observation lacks, so "
                'this policy can neither copy nor beat that controller. Pass memory="auto".',
                stacklevel=3,
            )
            return
        codec: Any = self.outputs.codec
        sizes = ", ".join(f"{size:.2g}" for size in logs.EXPERIMENT * caution.noise * codec.reach)
        warnings.warn(
            "the log shows no policy to be surely better, so this one keeps to the logged law. To "
            f"learn more, log the same controller with noise of about ±{sizes} added to its "
            "action, drawn afresh at each step.",
            stacklevel=3,
        )

    def _is_partial(self, log: Batch) -> bool:
        """Whether discrete actions are masked, missing, or chosen by a controller."""
        if not self.outputs.is_discrete:
            return False
        tried = np.union1d(self.learner.store.rows.actions, log.actions)
        if len(tried) < self.outputs.size or not log.next_masks.all():
            return True
        return not self.learner.refits and self.learner.is_controlled(log)

    def _read_log(self, transitions: Transitions, notes: dict[str, Any]) -> Batch:
        return read_transitions(transitions, self.observation_codec, self.outputs.codec, notes)

    def greedy_policy(self) -> PlannedPolicy | Policy:
        policy: PlannedPolicy | Policy
        if self.successor is None:
            policy = PlannedPolicy(self.observation_space, self.action_space)
            lowest, highest = self.learner.units.usual_range
            policy._adopt(self.learner.plan, (lowest, highest))
        else:
            policy = self.successor.greedy_policy()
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
        if self.successor is not None:
            options = obs, state, episode_start, deterministic
            return self.successor.predict(*options, action_masks=action_masks)
        if self._policy is None or self._policy[0] != self.learner.refits:
            self._policy = self.learner.refits, self.greedy_policy()  # type: ignore[assignment]
        policy = self._policy[1]  # type: ignore[index]
        if deterministic:
            return policy.predict(obs, state, action_masks=action_masks)
        policy._refuse_mask(action_masks, "action_masks")
        rows, single = self._read(obs)
        actions = np.array([self._explore(row) for row in rows])
        return actions[0] if single else actions, state

    def value(self, obs: Any, action: Any = None) -> Any:
        """The discounted return of `action`, or of the greedy one, for one observation or a batch.

        It is the mean of a few imagined episodes, in which the law or the actor takes the later
        actions.
        """
        action = self.predict(obs)[0] if action is None else action
        rows, single = self._read(obs)
        if self.successor is None:
            values = queries.values(self.learner, rows, self._controls(action, len(rows)))
        else:
            taken = self.successor.action_codec.indices(
                np.reshape(action, (len(rows), -1)), "action"
            )
            values = self.successor._values(rows)[np.arange(len(rows)), taken]
        return float(values[0]) if single else values

    def forecast(self, obs: Any, action: Any) -> Forecast:
        """What the model expects after `action`, for one observation or a batch."""
        self._require_model()
        rows, single = self._read(obs)
        after, rewards, ends = queries.forecast(
            self.learner, rows, self._controls(action, len(rows))
        )
        if single:
            return Forecast(after[0], float(rewards[0]), float(ends[0]))
        return Forecast(after, rewards, ends)

    def model_errors(self, transitions: Transitions | None = None) -> ModelErrors:
        """How well the model predicts `transitions`, or else the rows that it held out."""
        self._require_model()
        errors = self.learner.solved.errors
        if transitions is not None:
            errors = queries.errors(self.learner, self._read_log(transitions, dict(self.notes)))
        return ModelErrors(errors[:-1].copy(), float(errors[-1]))

    def _require_model(self) -> None:
        if not self.learner.refits:
            reason = "FittedQ took over first" if self.successor else "it is still in its warm-up"
            raise ValueError(f"this Planner has fitted no model, since {reason}")

    def _controls(self, actions: Any, count: int) -> Floats:
        if not count:
            return np.zeros((0, self.outputs.size))
        if np.size(actions) % count:
            raise ValueError(f"expected {count} actions; got shape {np.shape(actions)}")
        codec, actions = self.outputs.codec, np.reshape(actions, (count, -1))
        if isinstance(codec, ActionCodec):
            return np.eye(codec.n)[codec.indices(actions, "action")]
        return codec.rows(actions, "action")

    @property
    def diagnostics(self) -> dict[str, Any]:
        if self.successor is not None:
            return self.successor.diagnostics | {"steps": self.steps, "policy": "fitted-q"}
        learner = self.learner
        counts: dict[str, Any] = {"stored": len(learner.store), "refits": learner.refits}
        if (caution := learner.caution) is not None:
            otherwise = "needs a memory" if caution.lacks_memory else "kept the logged law"
            counts["from_log"] = "improved" if caution.has_improved else otherwise
        return super().diagnostics | counts | {"policy": POLICIES[learner.solved.policy]}

    def _snapshot(self) -> Snapshot:
        arrays = {"noise": self._noise, "draws": self._draws}
        if self.successor is not None:
            text = json.dumps(describe_arguments(self.successor._arguments())).encode()
            arrays["successor_arguments"] = np.frombuffer(text, np.uint8)
            arrays |= nested("successor", self.successor._snapshot())
        return super()._snapshot() | arrays | nested("learner", self.learner.snapshot())

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        saved.fill({"noise": self._noise})
        self._draws = saved.count("draws")
        self.learner.restore(saved.within("learner"))
        if "successor_arguments" in saved:
            described = json.loads(saved.take("successor_arguments", np.uint8, (None,)).tobytes())
            spaces = {
                "observation_space": self.observation_space,
                "action_space": self.action_space,
            }
            arguments = rebuild_arguments(described, {}) | spaces
            self.successor = FittedQ._revive(arguments, saved.within("successor"), {})
            self.successor.episodes = self.episodes
