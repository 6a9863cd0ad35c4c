"""The part of a one-pass agent that changes its parameters."""

from numbers import Real
from typing import Any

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
    _started: tuple[str, ...] | None = None  # the attributes that `start` made

    def __init__(self, function: ValueFunction, settings: Any, gamma: float) -> None:
        self.function, self.settings, self.gamma = function, settings, gamma
        self.theta = function.initial_theta.copy()
        self.estimator = self.build_estimator()
        built = set(vars(self))
        self.start()
        self._started = tuple(name for name in vars(self) if name not in built)
        for name in self._started:
            if not isinstance(getattr(self, name), np.ndarray | Real):
                raise TypeError(
                    f"{name} must be a number or a NumPy array, so that it can be saved"
                )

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
        self._run(_values, self.function.compiled, self.theta, features, out)
        return out

    def gradient(self, features: Any, action: int) -> Floats:
        """The gradient of one action's value with respect to θ."""
        out, features = np.empty(self.function.size), self._features(features)
        action = declared.checked("action", action, int, 0, self.function.actions - 1)
        self._run(_gradient, self.function.compiled, self.theta, features, action, out)
        return out

    def td_error(self, transition: Transition) -> float:
        """r + γ·max Q(s′, ·) − Q(s, a), heeding the mask, termination and the action gap."""
        transition, values = self._checked(transition), np.empty(self.function.actions)
        return self._run(_td_error, self.function.compiled, self.theta, transition, values)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, np.ndarray):
            if value is not old:  # compiled code holds the array, so it must change in place
                np.copyto(old, value)
        elif self._started is not None and name not in vars(self):
            raise AttributeError(f"create {name!r} in start(), so that it is saved with the agent")
        else:
            super().__setattr__(name, value)

    def _features(self, features: Any) -> Floats:
        return checked_vector(features, "features", len(self.function.encoded))

    def _checked(self, transition: Transition) -> Transition:
        return checked_transition(transition, self.function)

    def _step(self, kernel: Kernel, transition: Transition) -> Any:
        return self._run(kernel, self.estimator, self.function.compiled, self._checked(transition))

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
        self.start()

    def upkeep(self, age: int) -> None:
        """Called every `upkeep_steps` steps, with the number of updates since the last start."""

    def restart(self) -> None:
        self.theta = self.function.initial_theta
        self.start()

    def estimate(self, average: Floats) -> Floats:
        """The parameters to report, given the running average of θ."""
        return average

    def deviations(self, observations: Floats) -> Floats:
        raise NotImplementedError(NO_COVARIANCE)

    def covariance(self) -> Floats:
        raise NotImplementedError(NO_COVARIANCE)

    def _own_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._started or () if name != "trace"}

    def snapshot(self) -> Snapshot:
        return self.learned_arrays() | {
            f"own.{name}": value if isinstance(value, np.ndarray) else float(value)
            for name, value in self._own_state().items()
        }

    def restore(self, saved: SavedArrays) -> None:
        saved.fill(self.learned_arrays())
        for name, value in self._own_state().items():
            if isinstance(value, np.ndarray):
                saved.fill({f"own.{name}": value})
            else:
                number = saved.number(f"own.{name}")
                is_whole = isinstance(value, int) and number.is_integer()
                setattr(self, name, int(number) if is_whole else number)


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
