"""Neural fitted Q-iteration (Riedmiller, 2005), by Levenberg–Marquardt steps."""

import numpy as np
lazy from scipy.linalg import cho_factor, cho_solve

from slstd_agents.arrays import Floats
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.nonlinear import NonlinearLearner
from slstd_agents.learners.batch.replay import Solved
from slstd_agents.learners.batch.targets import Targets
from slstd_agents.models.solution import Solution

_TOLERANCE = 1e-5  # of the values' size, for the change that an iteration makes


class NfqLearner(NonlinearLearner):
    """Each iteration makes new targets, and takes one step toward them if that lowers the cost."""

    online_iterations = tuned.NFQ_ONLINE_ITERATIONS

    def iterate(
        self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator
    ) -> Solved:
        function, theta, center = start.function, start.theta, start.function.initial_theta
        limit = self.iteration_limit(online)
        targets, precision = Targets(rows, start, self.gamma), self.precision(function)
        damping, iteration = tuned.NFQ_FIRST_DAMPING, 0

        def cost(theta: Floats, errors: Floats) -> float:
            return float(errors @ errors + (theta - center) @ precision @ (theta - center))

        while iteration < limit:
            batch = self.draw(rows, function, rng)
            taken = np.arange(len(batch.rewards)), batch.actions
            roots = np.sqrt(batch.weights) if len(batch.weights) else np.ones(len(batch.rewards))
            slopes = function.gradients(theta, batch.observations, batch.actions)
            slopes *= roots[:, None]
            curvature = slopes.T @ slopes + precision
            metric = np.diag(curvature.diagonal() + curvature.diagonal().mean())
            factor = cho_factor(curvature + damping * metric)
            values = function.values(theta, batch.observations)
            for step in range(min(tuned.NFQ_STEPS_PER_JACOBIAN, limit - iteration)):
                iteration += 1
                later = targets.next_values(theta, batch)[1]
                wanted = targets.rewards(batch, values) + self.gamma * later
                errors = roots * (wanted - values[taken])
                trial = theta + cho_solve(factor, errors @ slopes - precision @ (theta - center))
                tried = function.values(trial, batch.observations)
                is_still = np.abs(tried - values).max() <= _TOLERANCE * np.abs(values).max()
                if is_still and damping <= tuned.NFQ_FIRST_DAMPING:
                    return Solved(start._replace(theta=theta), iteration, True)
                if not cost(trial, roots * (wanted - tried[taken])) <= cost(theta, errors):
                    # After the first step, the stale Jacobian takes some of the blame.
                    damping = min(damping * (2 if step else 10), tuned.NFQ_MOST_DAMPING)
                    break
                theta, values = trial, tried
            else:
                damping = max(damping / 3, tuned.NFQ_LEAST_DAMPING)
        return Solved(start._replace(theta=theta), iteration, False)
