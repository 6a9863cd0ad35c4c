"""What all estimators of a fixed policy's values share."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from slstd_agents import limits
from slstd_agents.arrays import Floats
from slstd_agents.defaults import ModelTraits
from slstd_agents.defaults import prediction as tuned
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.experience.episodes import Episodes
from slstd_agents.experience.intake import Intake
from slstd_agents.experience.trajectories import is_in_order
from slstd_agents.learners.online.one_pass import OnePassLearner
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.models import Linear, Model, RandomFeatures, Table
from slstd_agents.models.model import ValueFunction, require_model
from slstd_agents.persistence.saving import Saveable
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot, nested
from slstd_agents.settings import Fixed, checked, checked_seed
from slstd_agents.spaces import ObservationCodec
from slstd_agents.spaces.numbers import as_floats, as_number


class Predictor(Saveable):
    """A model, a one-pass learner with the evaluation operator, and the checks on their input."""

    rule: ClassVar[type[UpdateRule]]
    gamma, model = Fixed[float](), Fixed[Model]()
    settings: Any

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if "rule" in vars(cls):
            cls.settings_type = cls.rule.Settings
        super().__init_subclass__(kind)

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
        self._start_building()
        self.observation_space = observation_space
        self.observation_codec = codec = ObservationCodec(observation_space)
        self.gamma = checked("gamma", gamma, float, 0, 1)
        self.seed, self.notes = checked_seed(seed), {}
        self.steps = 0  # transitions seen
        if model is None:
            model = Table() if codec.states else Linear(RandomFeatures(tuned.RANDOM_FEATURES))
        self.model = require_model(model)
        self._theta = None if theta is None else as_floats(theta, "theta").flatten()
        function = self._bind(actions)
        defaults = {
            "warmup": tuned.WARMUP if function.needs_data else 0,
            # A linear estimate is proportional to the rewards anyway.
            "scale_rewards": theta is None and not function.linear,
            **self._default_settings(function.traits, settings),
        }
        self.settings = self.settings_type.parse(type(self).__name__, settings, defaults)
        self.learner = OnePassLearner(self._rule()(function, self.settings, self.gamma), self.seed)
        self.episodes = Episodes(codec.size)
        places = ("episodes", "steps") if self.learner.follows_episodes else ()
        self._intake = Intake(codec, actions, "next_policy", *places)
        self._weighted_row = with_fields(self._intake.row, actions, ["weights"])
        self._mark_built()

    @abstractmethod
    def _default_settings(self, model: ModelTraits, given: dict[str, Any]) -> dict[str, Any]: ...

    def _rule(self) -> type[UpdateRule]:
        return self.rule

    def _bind(self, actions: int) -> ValueFunction:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(1)[0])
        function = self.model.bind(self.observation_codec, actions, rng)
        advice = "Describe the state by a few numbers in a Box, or pass your own features."
        limits.require_within("table entries", function.size, limits.PARAMETERS, advice)
        if self._theta is not None:
            if len(self._theta) != function.size:
                raise ValueError(f"theta has {len(self._theta)} numbers; expected {function.size}")
            function.initial_theta = self._theta.copy()
        return function

    def _row_with(self, weight: Any) -> Batch:
        """The intake's row, with this importance weight."""
        if not (isinstance(weight, float) and 0 <= weight < limits.MAGNITUDE):
            weight = as_number(weight, "weight")
            if weight < 0:
                raise ValueError(f"weight must be zero or more; got {weight:g}")
        if weight == 1.0:
            return self._intake.row
        self._weighted_row.weights[0] = weight
        return self._weighted_row

    def _observe(self, row: Batch) -> None:
        if self.learner.follows_episodes:
            self.episodes.feed(row, self.learner.learn)
        else:
            self.learner.learn(row)
        self.steps += 1

    def _fit(self, batch: Batch, passes: int = 1) -> None:
        """Learn every row or, if one fails or the user interrupts, none."""
        passes = checked("passes", passes, int, 1)
        rng = np.random.default_rng([self.seed, self.steps])
        has_traces = self.learner.needs_trajectories
        # Rows that are sorted by anything but time would drag a step size along with them.
        shuffles = not (has_traces or is_in_order(batch))
        with self._all_or_nothing():
            self.learner.expect(batch)
            if has_traces:
                batch = self.episodes.arrange(batch, rng, resume=passes == 1)
            for _ in range(passes):
                rows = batch.rows(rng.permutation(len(batch.rewards))) if shuffles else batch
                self.learner.learn(rows)
        self.steps += passes * len(batch.rewards)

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
        return {
            "observation_space": self.observation_space,
            "model": self.model,
            "gamma": self.gamma,
            "theta": None if self._theta is None else self._theta.tolist(),
            "seed": self.seed,
            **self.settings.as_dict(),
        }

    def _snapshot(self) -> Snapshot:
        episodes, learner = self.episodes.snapshot(), self.learner.snapshot()
        return {"steps": self.steps, **nested("episodes", episodes), **nested("learner", learner)}

    def _restore(self, saved: SavedArrays) -> None:
        self.steps = saved.count("steps")
        self.episodes.restore(saved.within("episodes"))
        self.learner.restore(saved.within("learner"))
