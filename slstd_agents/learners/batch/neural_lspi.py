"""Neural LSPI: policy iteration in which sLSTD, with the evaluation operator, evaluates."""

import numpy as np

from slstd_agents.arrays import Floats
from slstd_agents.defaults import lspi as tuned
from slstd_agents.estimators.sigma import sigma_rule
from slstd_agents.estimators.slstd import slstd_estimator
from slstd_agents.experience.batch import Batch
from slstd_agents.learners.batch.lspi import PolicyIterationSettings
from slstd_agents.learners.batch.nonlinear import NonlinearLearner
from slstd_agents.learners.batch.replay import Solved
from slstd_agents.learners.batch.targets import Targets
from slstd_agents.learners.online.loop import learn_rows, plain_loop
from slstd_agents.learners.online.second_order import upper_root
from slstd_agents.models.model import ValueFunction
from slstd_agents.models.solution import Solution

_TOLERANCE = 1e-4  # of the values' size, for the change that an iteration makes


class NeuralLspiLearner(NonlinearLearner):
    """Each evaluation is one shuffled pass. Past `lookahead` steps it leans on the last values."""

    settings: PolicyIterationSettings
    online_iterations = tuned.NEURAL_ONLINE_ITERATIONS

    def iterate(
        self, rows: Batch, start: Solution, online: bool, rng: np.random.Generator
    ) -> Solved:
        function, theta, ridge = start.function, start.theta, self.settings.ridge
        limit = self.iteration_limit(online)
        targets = Targets(rows, start, self.gamma)
        prior, late, damping = np.linalg.inv(self.precision(function)), [], tuned.LEAST_DAMPING
        cut, typical = (
            1 / self.settings.lookahead,
            self.value_scale(rows) / start.units.reward_scale,
        )
        for iteration in range(1, limit + 1):
            batch = self.draw(rows, function, rng)
            batch = batch.rows(rng.permutation(len(batch.rewards)))
            before = function.values(theta, batch.observations)
            policy, later, settled = targets.next_values(theta, batch)
            batch = batch._replace(
                rewards=targets.rewards(batch, before)
                + self.gamma * later * np.maximum(settled, cut),
                terminated=settled,
                next_policy=np.eye(function.actions)[policy],
            )
            # The prior and the damping are both Gaussian, so sLSTD starts from their product.
            share = ridge / (ridge + damping * len(policy))
            center = theta + share * (function.initial_theta - theta)
            trial = _evaluate(function, center, share * prior, self.gamma * (1 - cut), batch)
            size, change = _size(before), np.inf
            if trial is not None:
                change = _size(function.values(trial, batch.observations) - before)
            if trial is None or not change < 2 * max(size, typical):
                damping *= tuned.DAMPING_RISE
            elif damping == tuned.LEAST_DAMPING and change <= _TOLERANCE * size:
                return Solved(start._replace(theta=trial), iteration, True)
            else:
                theta, damping = trial, max(damping / tuned.DAMPING_FALL, tuned.LEAST_DAMPING)
            if iteration > (1 - tuned.AVERAGED_SHARE) * limit:
                late.append(theta)
        return Solved(start._replace(theta=np.mean(late, axis=0)), limit, False)


def _evaluate(
    function: ValueFunction, theta: Floats, prior: Floats, gamma: float, batch: Batch
) -> Floats | None:
    """Algorithm 1 over the rows, from θ₀ = `theta` and M₀ = `prior`, which it overwrites.

    Returns θ, or None if it diverges.
    """
    root = upper_root(tuned.SIGMA_VARIANCE * prior / prior[0, 0])
    sigma = sigma_rule("scaled", function.size, 0.1, 2.0, 0.0)
    estimator = slstd_estimator(
        theta, prior, root, root.copy(), sigma, actions=function.actions, guard="skip", linear=False
    )
    loop = plain_loop(function, theta, gamma)
    for part in function.chunks(len(batch.rewards), 10 * function.size**2):
        rows = batch.rows(part)
        if learn_rows(estimator, function.compiled, loop, rows) < len(rows.rewards):
            function.raise_callback_error()
            return None
    return theta


def _size(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
