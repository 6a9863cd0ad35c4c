"""The rules that take gradient steps: Q-learning, and those for a fixed policy's state values."""

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.estimators.conditioning import Conditioning
from slstd_agents.estimators.first_order import (
    Descent,
    GradientTdEstimator,
    ResidualEstimator,
    TdEstimator,
)
from slstd_agents.estimators.q_learning import RECENT, TOP_VALUE, QLearningEstimator
from slstd_agents.estimators.step_size import StepSizes
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.online.priors import (
    FeatureUnits,
    has_raw_features,
    head_features,
    standardize,
)
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.settings import setting


class RateSettings(UpdateRule.Settings):
    learning_rate: float = setting(0.1, "the first step's size", positive=True)
    rate_delay: float = setting(0.0, "n₀ of the decay (n₀ + 1) / (n₀ + t); 0 for none")


class TraceSettings(UpdateRule.Settings):
    lam: float = setting(0.0, "λ, from one-step targets at 0 to whole returns at 1", 0, 1)


class QLearningRule(UpdateRule):
    """Q-learning's gradient step: θ += rate·δ·∇Q(s, a), with the TD error δ."""

    class Settings(RateSettings):
        normalize: bool = setting(True, "divide each step by ‖∇Q‖², so that features have no units")
        scale_features: bool = setting(False, "step as if your own features were standardised")
        center_values: bool = setting(False, "move values to the level of a reward offset")

    estimator: QLearningEstimator

    @property
    def _standardizes(self) -> bool:
        settings = self.settings
        return settings.scale_features and settings.normalize and has_raw_features(self.function)

    @property
    def needs_data(self) -> bool:
        return self.function.needs_data or self._standardizes

    def calibrate(self, rows: Batch) -> None:
        if self._standardizes:
            standardize(head_features(self.function, rows), self._units)
        if self.settings.center_values and self.function.head_rows:
            self._level[:] = _level_weights(head_features(self.function, rows))
        super().calibrate(rows)

    def upkeep(self, age: int) -> None:
        """Once, put all values at the level that an offset in the rewards gives them.

        Gradient steps would get there too, but leave ripples in proportion to the way, which drown
        the differences between actions. Where only some steps end an episode, no offset is idle.
        """
        watch = self.estimator.watch
        if not (self._is_level_open[0] and self._level.any() and watch[RECENT]):
            return
        steps, ends, lowest, highest, recent, total, top_value = watch.tolist()
        watch[RECENT], mean = 0.0, total / recent
        fading = 1.0 if ends else 1 - self.gamma
        if 0 < ends < steps or not fading or tuned.OFFSET_RANGES * (highest - lowest) >= abs(mean):
            self._is_level_open[0] = False
            return
        level = mean / fading
        # Higher values than the rewards explain drive the search for an ending, which goes first.
        is_optimistic = top_value > highest / fading + tuned.SPENT_OPTIMISM * abs(level)
        if steps >= tuned.OFFSET_STEPS and lowest < highest and not is_optimistic:
            self.theta[self.function.head] = np.tile(level * self._level, self.function.head_rows)
            self._is_level_open[0] = False

    def restart(self) -> None:
        self.estimator.watch[:], self._is_level_open[0] = 0.0, True
        super().restart()

    def build_estimator(self) -> QLearningEstimator:
        unused = FeatureUnits(*np.zeros((3, 0)))
        self._units = FeatureUnits.plain(self.function) if self._standardizes else unused
        centers = self.settings.center_values
        self._level = np.zeros(self.function.head_width * centers)
        self._is_level_open = np.ones(1, np.bool_)
        return QLearningEstimator(
            theta=self.theta,
            updates=np.zeros(1, np.int64),
            rate=self.settings.learning_rate,
            rate_delay=self.settings.rate_delay,
            normalize=self.settings.normalize,
            **self._units._asdict(),
            watch=np.zeros((TOP_VALUE + 1) * centers),
            slope=np.zeros(self.function.size),
            values=np.zeros(self.function.actions),
        )

    def learned_arrays(self) -> dict[str, np.ndarray]:
        units = self._units.named() if self._standardizes else {}
        arrays = super().learned_arrays() | {"updates": self.estimator.updates} | units
        if self.settings.center_values:
            arrays |= {"watch": self.estimator.watch, "level": self._level}
            arrays["level_open"] = self._is_level_open
        return arrays


def _level_weights(features: Floats) -> Floats:
    """Output weights that give the value 1 everywhere, or zeros if no feature is constant."""
    units = FeatureUnits(*np.zeros((3, features.shape[1])))
    standardize(features, units)
    return units.constant


class DescentRule(UpdateRule):
    class Settings(RateSettings):
        rate_power: float = setting(1.0, "the decay is raised to this power", 0, 1)
        normalize: bool = setting(False, "divide rates by the typical ‖∇V‖², so they have no units")
        max_bend: float = setting(0.0, "a typical step changes ∇V by at most this share; 0 for any")

    estimator: TdEstimator | ResidualEstimator | GradientTdEstimator

    def _descent(self, *, on_squared_error: bool) -> Descent:
        function, settings = self.function, self.settings
        is_conditioned = settings.normalize and function.linear
        has_level = settings.normalize and (function.linear or settings.max_bend)
        conditioning = Conditioning(
            sizes=function.feature_sizes() if is_conditioned else np.zeros(0),
            level=np.zeros(function.size if has_level and on_squared_error else 0),
            level_square=np.ones(1),
            linear=function.linear,
        )
        sizes = StepSizes(
            delay=settings.rate_delay,
            power=settings.rate_power,
            normalize=settings.normalize,
            seen=np.zeros(3),
            max_bend=0.0 if function.linear else settings.max_bend,
            bends=np.zeros(2),
            rounds=np.zeros(6),
        )
        vectors = np.zeros((6, function.size))
        return Descent(settings.learning_rate, sizes, conditioning, np.zeros(1), *vectors)

    def learned_arrays(self) -> dict[str, np.ndarray]:
        descent = self.estimator.descent
        sizes = descent.step_sizes
        bends = {"bends": sizes.bends, "rounds": sizes.rounds} if sizes.max_bend else {}
        return (
            super().learned_arrays()
            | bends
            | {
                "sizes": descent.conditioning.sizes,
                "level": descent.conditioning.level,
                "level_square": descent.conditioning.level_square,
                "schedule": sizes.seen,
            }
        )


class TDRule(DescentRule):
    class Settings(DescentRule.Settings, TraceSettings):
        pass

    def build_estimator(self) -> TdEstimator:
        trace = np.zeros(self.function.size)
        if self.settings.lam:
            self.trace = trace
        return TdEstimator(
            self.theta, trace, self.settings.lam, self._descent(on_squared_error=False)
        )


class ResidualRule(DescentRule):
    def build_estimator(self) -> ResidualEstimator:
        buffers = np.zeros(self.function.size), np.zeros_like(self.function.encoded)
        return ResidualEstimator(self.theta, self._descent(on_squared_error=True), *buffers)


class GTD2Rule(DescentRule):
    class Settings(DescentRule.Settings):
        helper_rate: float = setting(
            0.1, "β, the first step's size for the weights w", positive=True
        )

    estimator: GradientTdEstimator
    corrected = False

    def build_estimator(self) -> GradientTdEstimator:
        helper, difference = np.zeros((2, self.function.size))
        rate, descent = self.settings.helper_rate, self._descent(on_squared_error=True)
        return GradientTdEstimator(
            self.theta, helper, rate, self.corrected, self.function.linear, descent, difference
        )

    def learned_arrays(self) -> dict[str, np.ndarray]:
        return super().learned_arrays() | {"helper": self.estimator.helper}


class TDCRule(GTD2Rule):
    corrected = True
