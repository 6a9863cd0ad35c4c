"""Q-learning as a one-pass learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slstd_agents.estimators.q_learning import QLearningState
from slstd_agents.learners.online.one_pass import OnePassLearner, OnePassSettings
from slstd_agents.settings import setting


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(OnePassSettings):
    learning_rate: float = setting(0.1, "the first step's size", positive=True)
    rate_delay: float = setting(0.0, "n₀ of the decay (n₀ + 1) / (n₀ + t); 0 for none")
    normalize: bool = setting(True, "divide each step by ‖∇Q‖², so that features have no units")


class QLearningLearner(OnePassLearner):
    settings: QLearningSettings
    estimator: QLearningState

    def new_estimator(self) -> QLearningState:
        function, settings = self.function, self.settings
        return QLearningState(
            theta=function.initial_theta.copy(),
            updates=np.zeros(1, np.int64),
            rate=settings.learning_rate,
            rate_delay=settings.rate_delay,
            normalize=settings.normalize,
            slope=np.zeros(function.size),
            q=np.zeros(function.actions),
            all_actions=np.ones(function.actions),
        )

    def estimator_arrays(self) -> dict[str, Any]:
        return {"theta": self.estimator.theta, "updates": self.estimator.updates}
