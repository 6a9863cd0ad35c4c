"""The agent that learns continuous actions in one pass."""

import warnings
from typing import Any, Self

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.agents.actor_policy import Actor, ActorPolicy, clipped
from slstd_agents.agents.agent import Agent
from slstd_agents.arrays import Floats
from slstd_agents.defaults import Sizes
from slstd_agents.defaults import actor_critic as tuned
from slstd_agents.experience.intake import Intake, read_transitions
from slstd_agents.learners.online.actor_critic import ActorCriticLearner, LearningSettings
from slstd_agents.learners.wild_rewards import warn_of_wild_rewards
from slstd_agents.logs import Transitions
from slstd_agents.models import Linear, Nystroem
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import setting
from slstd_agents.spaces import ControlCodec
from slstd_agents.spaces.controls import refuse_mask

_DRAWS_AT_ONCE = 256


class ActorCriticSettings(LearningSettings):
    noise: float = setting(0.5, "deviation of `act`, over half an actuator's range", 0, 100)
    centers: int = setting(48, "of the kernel features", 1, limits.SECOND_ORDER_PARAMETERS)
    length_scale: float = setting(1.0, "the kernel's, over the data's spread", positive=True)


class ActorCritic(Agent, Actor, kind="actor-critic"):
    """An actor for `Box` actions, on an sLSTD critic.

    It uses each transition once, in constant memory. The critic is quadratic in the action, and
    the actor follows its natural gradient.
    """

    settings_type = ActorCriticSettings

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
        self.control_codec = ControlCodec(action_space)
        self._prepare_reading()
        codec, actuators = self.observation_codec, self.control_codec.size
        defaults = tuned.settings(Sizes(codec.size, codec.input_size, actuators))
        self.settings = self.settings_type.parse(type(self).__name__, settings, defaults)
        basis = Nystroem(
            self.settings.centers,
            self.settings.length_scale,
            linear_gain=1.0,
            kernel="matern",
            centers="even",
        )
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(1)[0])
        self.function = Linear(basis).bind(codec, actuators, rng)
        learner_seed, self._noise_seed = rng.integers(2**62, size=2).tolist()
        self.learner = ActorCriticLearner(self.function, self.settings, self.gamma, learner_seed)
        self._outputs = self.function.evaluator(self.learner.loop.actor.reshape(-1), self._obs)
        self._intake = Intake(codec, actuators, "controls")
        self._seek_noise(0)
        self._mark_built()

    def _seek_noise(self, draws: int) -> None:
        """The noise follows from the seed and the number of draws, so a file holds only that."""
        rng = np.random.default_rng([self._noise_seed, draws // _DRAWS_AT_ONCE])
        shape = _DRAWS_AT_ONCE, self.control_codec.size
        self._draws, self._noises = draws, rng.normal(0, self.settings.noise, shape)

    def _with_noise(self, outputs: Floats) -> Floats:
        noise = self._noises[self._draws % _DRAWS_AT_ONCE]
        controls = clipped(outputs) + noise * self.learner.noise_shares()
        self._draws += 1
        if self._draws % _DRAWS_AT_ONCE == 0:
            self._seek_noise(self._draws)
        return controls

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        """The actor's action with Gaussian noise added, held within the action space."""
        refuse_mask(mask, "mask")
        self._write_obs(obs)
        return self.control_codec.actions(self._with_noise(self._outputs()))

    def _exploring_controls(self, rows: Floats) -> Floats:
        outputs = self.function.values(self.learner.loop.actor.reshape(-1), rows)
        return np.reshape(list(map(self._with_noise, outputs)), outputs.shape)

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
        self._intake.row.controls[0] = self.control_codec.controls(action)
        self._intake.write(obs, 0, reward, next_obs, terminated, truncated)
        self.learner.learn(self._intake.row)
        self.steps += 1

    def fit(self, transitions: Transitions) -> Self:
        """Practise in a model of a log, on top of whatever has been learned before.

        The policy is replaced only by one that does better in that model.
        """
        log = read_transitions(transitions, self.observation_codec, self.control_codec, self.notes)
        with self._all_or_nothing():
            warn_of_wild_rewards(log)
            self.learner.fit(log)
            self.steps += len(log.rewards)
            unvaried = self.learner.unvaried_actuators(log)
            if unvaried := [index for index in unvaried if self.control_codec.reach[index]]:
                warnings.warn(
                    f"the log's actuators {unvaried} follow the observation with almost no noise, "
                    "so their effects cannot be learned, and the policy cannot improve on how they "
                    "were set. Log again with noise added to the actions.",
                    stacklevel=2,
                )
        return self

    def value(self, obs: Any, action: Any = None) -> Any:
        """The critic's value in reward units, for one observation or a batch.

        It is that of taking `action` and then following the greedy policy, under the discount
        that `diagnostics` gives, which rises to `gamma` as the agent learns. It is held within the
        returns that the rewards so far allow.

        Args:
            action: One for each observation. The default is the greedy policy's.
        """
        rows, single = self._read(obs)
        if action is None:
            controls = self._greedy_controls(rows)
        elif single:
            controls = self.control_codec.controls(action)[None]
        else:
            controls = self.control_codec.rows(action, "action")
        if len(controls) != len(rows):
            raise ValueError(f"action has {len(controls)} rows; expected {len(rows)}")
        values = self.learner.values(rows, controls)
        return float(values[0]) if single else values

    @property
    def theta(self) -> Floats:
        return self.learner.loop.average_actor.flatten()

    def greedy_policy(self) -> ActorPolicy:
        return ActorPolicy.of(self)

    @property
    def diagnostics(self) -> dict[str, Any]:
        return super().diagnostics | self.learner.diagnostics()

    def _snapshot(self) -> Snapshot:
        own = {"draws": self._draws, **nested("learner", self.learner.snapshot())}
        return super()._snapshot() | own

    def _restore(self, saved: SavedArrays) -> None:
        super()._restore(saved)
        self._seek_noise(saved.count("draws"))
        self.learner.restore(saved.within("learner"))
