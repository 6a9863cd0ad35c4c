"""What all estimators of a fixed policy's values share."""

import dataclasses
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.experience.intake import Intake
from slstd_agents.learners.learner import Batch
from slstd_agents.learners.online.one_pass import OnePassLearner, OnePassSettings
from slstd_agents.models import Linear, Model, RandomFeatures, Table
from slstd_agents.models.indicators import as_indicators
from slstd_agents.models.model import ValueFunction, require_model
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import checked, checked_seed
from slstd_agents.spaces import ObservationCodec
from slstd_agents.spaces.numbers import as_floats, as_number

# The one-pass settings that would only distort a fixed policy's values.
_FOR_CONTROL = ("action_gap", "optimistic", "bonus", "restart", "shuffle")
WARMUP = 1_000
# A fixed policy's values stand still, so the noise of a step size or of forgetting can be averaged
# away altogether. Over the latest quarter of the steps, the first guesses still drop out.
AVERAGING = {"average_steps": 10**9, "average_share": 0.25}


class Estimator(Saveable):
    """A model, a one-pass learner with the evaluation operator, and the checks on their input."""

    settings_type: ClassVar[type[OnePassSettings]]
    learner_type: ClassVar[type[OnePassLearner]]
    settings: Any

    def __init__(
        self,
        observation_space: Space[Any],
        actions: int,
        model: Model | None,
        gamma: float,
        theta: Any,
        seed: int | None,
        settings: dict[str, Any],
    ) -> None:
        name = type(self).__name__
        for key in settings.keys() & _FOR_CONTROL:
            raise TypeError(f"{name} has no setting {key!r}, which is for control agents")
        self.settings_type.parse(name, settings)
        self.observation_space = observation_space
        self.observation_codec = codec = ObservationCodec(observation_space)
        self.gamma: float = checked("gamma", gamma, float, 0, 1)
        self.seed, self.notes = checked_seed(seed), {}
        self.steps = 0  # transitions seen
        self.model = self._default_model() if model is None else require_model(model)
        self._theta = None if theta is None else as_floats(theta, "theta").flatten()
        function = self._bind(actions)
        defaults = {
            "warmup": WARMUP if function.needs_data else 0,
            # A linear estimate is proportional to the rewards anyway.
            "scale_rewards": theta is None and not function.linear,
        }
        chosen = defaults | self._default_settings(function, settings) | settings
        self.settings = self.settings_type.parse(name, chosen)
        self.learner = self._learner_type()(
            function, self.settings, gamma=self.gamma, maximize=False, seed=self.seed
        )
        self._intake = Intake(codec, actions)
        # The step that ends the warm-up learns all the held rows, so it can fail halfway.
        self._last_held_step = self.learner.warmup_steps - 1

    def _default_model(self) -> Model:
        if self.observation_codec.states is not None:
            return Table()
        return Linear(RandomFeatures(96))

    @abstractmethod
    def _default_settings(self, function: ValueFunction, given: dict[str, Any]) -> dict[str, Any]:
        """Defaults that differ from those of `settings_type`, by the kind of model."""

    def _bind(self, actions: int) -> ValueFunction:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(1)[0])
        function = self.model.bind(self.observation_codec, actions, rng)
        if isinstance(self.model, Table):
            advice = "Describe the state by a few numbers in a Box, or pass your own features."
            limits.require_within("table entries", function.size, limits.PARAMETERS, advice)
            function = as_indicators(function)
        if self._theta is not None:
            if len(self._theta) != function.size:
                raise ValueError(f"theta has {len(self._theta)} numbers; expected {function.size}")
            function.initial_theta = self._theta.copy()
        return function

    def _learner_type(self) -> type[OnePassLearner]:
        return self.learner_type

    def _weigh(self, weight: Any) -> None:
        if not (isinstance(weight, float) and 0 <= weight < limits.MAGNITUDE):
            weight = as_number(weight, "weight")
            if weight < 0:
                raise ValueError(f"weight must be zero or more; got {weight:g}")
        self._intake.full.weights[0] = weight

    def _learn_row(self, row: Batch) -> None:
        if self.steps == self._last_held_step:
            self._learn_all(row)
        else:
            self.learner.learn(row)
            self.steps += 1

    def _learn_all(self, batch: Batch, passes: int = 1, *, shuffle: bool = False) -> None:
        """Learn every row or, if one fails or the user interrupts, none."""
        rng = self._new_rng()
        with self._all_or_nothing():
            for _ in range(passes):
                rows = batch.rows(rng.permutation(len(batch.rewards))) if shuffle else batch
                self.learner.learn(rows)
        self.steps += passes * len(batch.rewards)

    def _new_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.steps])

    def _values(self, rows: Floats) -> Floats:
        values = self.learner.solution().values(rows)
        if not np.isfinite(values).all():
            raise FloatingPointError("learning has diverged: the values are not finite")
        return values

    @property
    def theta(self) -> Floats:
        """A copy of the model's parameters: for a linear model, its weights."""
        return self.learner.solution().theta.copy()

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Counts of what the learner has done, such as updates that a guard dropped."""
        return {"steps": self.steps, **self.learner.diagnostics()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, model={self.model}, steps={self.steps})"

    def _arguments(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self.settings)
        return {
            "observation_space": self.observation_space,
            "model": self.model,
            "gamma": self.gamma,
            "theta": None if self._theta is None else self._theta.tolist(),
            "seed": self.seed,
            **{name: value for name, value in settings.items() if name not in _FOR_CONTROL},
        }

    def _snapshot(self) -> Snapshot:
        return {"steps": self.steps, **nested("learner", self.learner.snapshot())}

    def _restore(self, saved: SavedArrays) -> None:
        self.steps = saved.count("steps")
        self.learner.restore(saved.within("learner"))
