"""The part of a one-pass agent that changes its parameters."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from slstd_agents import settings as declared
from slstd_agents.arrays import Floats
from slstd_agents.compiled.kernels import Kernel
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.estimators.interfaces import CompiledModel, Estimator, Transition
from slstd_agents.estimators.td_error import td_error
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.learner import NO_COVARIANCE
from slstd_agents.learners.online.python_rules import checked_transition, checked_vector
from slstd_agents.models.model import ValueFunction
from slstd_agents.persistence.attributes import restored_attributes, snapshot_attributes
from slstd_agents.persistence.snapshots import SavedArrays, Snapshot
from slstd_agents.settings import setting


class UpdateRule:
    """Changes θ after each transition. Subclass it, or a built-in rule, to write your own.

    Override `start` and `update`, and declare any settings in a nested `Settings` class.

    Attributes:
        theta: The model's parameters.
        settings: The agent's settings, yours among them.
        gamma: The discount.
    """

    class Settings(declared.Settings):
        warmup: int = setting(0, "steps held back to find the observations' scale", 0, 100_000)
        scale_rewards: bool = setting(False, "learn in units of the largest reward seen")
        average_steps: int = setting(
            1, "the policy averages θ over about this many steps", 1, 10**9
        )
        average_share: float = setting(1.0, "the largest share of all steps that is averaged", 0, 1)

    settings: Any
    upkeep_steps = tuned.UPKEEP_STEPS
    shared: ClassVar[tuple[str, ...]] = ("theta", "trace")  # arrays that compiled code holds too

    def __init_subclass__(cls) -> None:
        if not issubclass(cls.Settings, UpdateRule.Settings):
            raise TypeError(f"{cls.__name__}.Settings must subclass its parent's Settings")

    def __init__(self, function: ValueFunction, settings: Any, gamma: float) -> None:
        self.function, self.settings, self.gamma = function, settings, gamma
        self.theta = function.initial_theta.copy()
        self.estimator = self.build_estimator()
        self._built = {*vars(self), "trace", "_built"}
        self.run_users(self.start)
        if hasattr(self, "trace"):
            self.trace: Floats = np.asarray(self.trace, np.float64, order="C")
        self.snapshot()  # state that cannot be saved is refused now

    def start(self) -> None:
        """Create your own arrays and numbers as attributes, which are saved with the agent.

        This is called again whenever learning starts afresh. An array named `trace` is an
        eligibility trace: each episode has its own, which begins at zero.
        """

    def update(self, transition: Transition) -> None:
        """Learn from one transition. A built-in rule runs its compiled update here."""
        if self.estimator is None:
            raise NotImplementedError(f"{type(self).__name__} must define update(transition)")
        self._step(_update, transition)

    def values(self, features: Any) -> Floats:
        """Each action's value under θ, for `transition.features` or `next_features`."""
        out, features = np.empty(self.function.actions), self._features(features)
        self._run(_values, self.function.compiled, self._theta(), features, out)
        return out

    def gradient(self, features: Any, action: int) -> Floats:
        """The gradient of one action's value with respect to θ."""
        out, features = np.empty(self.function.size), self._features(features)
        action = declared.checked("action", action, int, 0, self.function.actions - 1)
        self._run(_gradient, self.function.compiled, self._theta(), features, action, out)
        return out

    def td_error(self, transition: Transition) -> float:
        """r + γ·max Q(s′, ·) − Q(s, a), heeding the mask, termination and the action gap."""
        transition, values = self._checked(transition), np.empty(self.function.actions)
        return self._run(_td_error, self.function.compiled, self._theta(), transition, values)

    def rescale(self, factor: float) -> None:
        """Called when a larger reward than any before has changed the units of the values.

        θ has been changed to suit. Multiply your own arrays by `factor` if they hold values or
        output weights.
        """

    def covariance(self) -> Floats:
        """The p × p covariance of θ. Define it to give the agent `covariance` and `q_std`."""
        raise NotImplementedError(NO_COVARIANCE)

    def _theta(self) -> Floats:
        return checked_vector(self.theta, "theta", self.function.size)

    def _features(self, features: Any) -> Floats:
        return checked_vector(features, "features", len(self.function.encoded))

    def _checked(self, transition: Transition) -> Transition:
        return checked_transition(transition, self.function)

    def _step(self, kernel: Kernel, transition: Transition) -> Any:
        """Run a compiled step on the arrays as the user now has them."""
        estimator: Any = self.estimator
        arrays = {}
        for name in set(self.shared) & set(estimator._fields):
            arrays[name] = np.empty_like(getattr(estimator, name))
            arrays[name][...] = getattr(self, name)
        model, transition = self.function.compiled, self._checked(transition)
        result = self._run(kernel, estimator._replace(**arrays), model, transition)
        if kernel is _update:
            vars(self).update(arrays)
        return result

    def _run(self, kernel: Kernel, *arguments: Any) -> Any:
        result = kernel(*arguments)
        self.function.raise_callback_error()
        return result

    # What follows is for the built-in rules, and is called by the learner.

    @classmethod
    def is_compiled(cls) -> bool:
        return cls.update is UpdateRule.update

    def build_estimator(self) -> Estimator | None:
        """The compiled update, which changes `theta` and the `learned_arrays` in place."""
        return None

    def learned_arrays(self) -> dict[str, np.ndarray]:
        """By their names in a saved file."""
        return {"theta": self.theta}

    @property
    def needs_data(self) -> bool:
        return self.function.needs_data

    def calibrate(self, rows: Batch) -> None:
        """Called before any update, when the model has been fitted to the warm-up's rows."""
        self.run_users(self.start)

    def upkeep(self, age: int) -> None:
        """Called every `upkeep_steps` steps, with the number of updates since the last start."""

    def restart(self) -> None:
        self.theta[:] = self.function.initial_theta
        self.run_users(self.start)

    def estimate(self, average: Floats) -> Floats:
        """The parameters to report, given the running average of θ."""
        return average

    def deviations(self, observations: Floats) -> Floats:
        return np.sqrt(self.function.variances(self.theta, self.covariance(), observations))

    def run_users(self, method: Callable[..., Any], *arguments: Any) -> None:
        """Run a user's method on copies of the state, which are kept only if it succeeds."""
        if declared.is_ours(type(self)):
            return
        before = dict(vars(self))
        shared = before.keys() & self.shared
        vars(self).update(copy.deepcopy({name: before[name] for name in shared} | self._own()))
        try:
            if method(*arguments) is not None:
                raise TypeError(f"{method.__name__} must change self.theta, and return nothing")
            if not np.isfinite(self._theta()).all():
                raise FloatingPointError("learning has diverged: θ would not be finite")
            for name in shared:
                before[name][...] = getattr(self, name)
        except BaseException:
            self.__dict__ = before
            raise
        vars(self).update({name: before[name] for name in shared})

    def _own(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._built}

    def snapshot(self) -> Snapshot:
        return self.learned_arrays() | snapshot_attributes(self._own())

    def restore(self, saved: SavedArrays) -> None:
        saved.fill(self.learned_arrays())
        added = restored_attributes(saved)
        vars(self).update({name: added[name] for name in added.keys() - self._built})


_td_error = Kernel(td_error)


@Kernel
def _update(estimator: Estimator, model: CompiledModel, transition: Transition) -> int:
    return estimator.update(model, transition)


@Kernel
def _values(model: CompiledModel, theta: Floats, features: Floats, out: Floats) -> None:
    model.action_values(theta, features, out)


@Kernel
def _gradient(
    model: CompiledModel, theta: Floats, features: Floats, action: int, out: Floats
) -> None:
    model.gradient(theta, features, action, out)
