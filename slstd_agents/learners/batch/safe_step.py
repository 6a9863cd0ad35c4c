"""One safe step of policy improvement from a law, on a linear model.

The law is a classifier in the model's own features, so its scores can be added to θ. The greedy
policy then leaves the law only where an action's advantage outweighs them.
"""

from typing import cast

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit, softmax

from slstd_agents.arrays import Flags, Floats, Integers
from slstd_agents.defaults import fitted_q as tuned
from slstd_agents.experience.batch import Batch, with_fields
from slstd_agents.learners.batch.regression import prior_penalty
from slstd_agents.learners.batch.targets import arrivals, greedy, of_taken
from slstd_agents.learners.support import Whitened
from slstd_agents.learners.unlogged import logged_actions, rank_last
from slstd_agents.models.linear import LinearFunction
from slstd_agents.models.solution import Solution
from slstd_agents.models.units import largest_reward

_FEATURE_NUMBERS = 10_000_000  # held at once
# The search starts from so sharp a regression, and from these log-odds of a random action. It
# sees the odds magnified, since every row pulls on them.
_FIRST_SHARPNESS, _FIRST_ODDS, _ODDS_SCALE = 6.0, -2.0, 10.0


class LawSample:
    """Rows to fit a law to, in `function`'s features, with the actions allowed in their states."""

    def __init__(self, function: LinearFunction, rows: Batch, allowed: Flags) -> None:
        stride = max(
            -(-len(allowed) // tuned.LAW_ROWS),
            -(-len(allowed) * function.head_width // _FEATURE_NUMBERS),
        )
        # At random, since every nth row could fall in step with a cycle.
        some = np.random.default_rng(0).permutation(len(allowed))[::stride]
        self.function, self.rows, self.allowed = function, rows.rows(some), allowed[some]
        self.features = function.features(self.rows.observations)
        usual = function.head_precision()
        self._penalty = tuned.LAW_RIDGE * prior_penalty(function, [self.features], usual)
        self.white = Whitened(self.features, self._penalty)
        self.logged = logged_actions(rows, function.actions)
        self._chances = 1 / np.maximum((self.allowed & self.logged).sum(axis=1), 1)
        self._rows_per_sampled = len(allowed) / len(some)

    def choices(self, scores: Floats) -> Integers:
        return greedy(np.ascontiguousarray(scores), self.logged, self.allowed.astype(float))[0]

    def is_lawful(self) -> bool:
        """Whether the other rows predict each row's action far better than chance would."""
        if self.logged.sum() == 1:
            return True
        taken = np.eye(self.function.actions)[self.rows.actions]
        missed = np.mean(self.choices(self.white.held_out(taken)) != self.rows.actions)
        return bool(missed < tuned.MOST_RANDOM_SHARE * (1 - self._chances.mean()))

    def law(self, labels: Integers) -> Floats:
        """Actions × features: logistic regression, where a share of the labels may be random."""
        features, back, rows = self.white.features, self.white.back, np.arange(len(labels))
        prior, shape = back.T @ self._penalty @ back, (len(back), self.function.actions)
        barred, chances = np.where(self.allowed, 0.0, -np.inf), 1 / self.allowed.sum(axis=1)

        def cost(point: Floats) -> tuple[float, Floats]:
            share, weights = expit(point[0] / _ODDS_SCALE), point[1:].reshape(shape)
            errors = softmax(features @ weights + barred, axis=1)
            lawful = (1 - share) * errors[rows, labels]
            likelihoods = share * chances + lawful + 1e-300
            lawful /= likelihoods
            errors[rows, labels] -= 1
            pull = prior @ weights
            slopes = features.T @ (lawful[:, None] * errors) + pull
            total = np.vdot(weights, pull) / 2 - np.log(likelihoods).sum()
            return total, np.append((share - 1 + lawful).sum() / _ODDS_SCALE, slopes)

        start = features.T @ (np.eye(shape[1])[labels] - self.allowed * chances[:, None])
        point = np.append(_FIRST_ODDS * _ODDS_SCALE, _FIRST_SHARPNESS * start)
        options = {"maxiter": tuned.LAW_ITERATIONS}
        point = minimize(cost, point, jac=True, method="L-BFGS-B", options=options).x
        return (back @ point[1:].reshape(shape)).T.copy()

    def leads(self, law: Floats) -> Floats:
        """In each row, how far the law's first action scores above its second."""
        ranked = np.sort(self.features @ law.T, axis=1)
        return ranked[:, -1] - ranked[:, -2]

    def trials(self, law: Floats) -> tuple[float, float]:
        """How many rows tried another action, and the share of random actions that implies.

        Rows near the law's boundaries are left out, where a miss may be the classifier's own.
        """
        leads = self.leads(law)
        clear = leads >= np.quantile(leads, tuned.BOUNDARY_SHARE)
        other = (self.choices(self.features @ law.T) != self.rows.actions)[clear]
        share = other.sum() / ((1 - 1 / self.allowed.sum(axis=1))[clear].sum() or 1.0)
        return float(other.sum() * self._rows_per_sampled), min(float(share), 1.0)


def following(law: Solution, rows: Batch) -> Batch:
    """The rows, with only the law's action allowed next, so that solving them evaluates the law."""
    actions = law.function.actions
    scores = law.function.values(law.theta, arrivals(rows))
    chosen = greedy(scores, logged_actions(rows, actions), rows.next_masks)[0]
    return rows._replace(next_masks=np.eye(actions)[chosen])


def standard_error(values: Solution, rows: Batch, variances: Floats, gamma: float) -> float:
    """Of a typical advantage, in the model's units. `rows` allow one action next.

    `variances` are those of some rows' values, for targets of unit variance.
    """
    later = (values.values(arrivals(rows)) * rows.next_masks).sum(axis=1) * ~rows.terminated
    errors = rows.rewards + gamma * later - of_taken(values.values(rows.observations), rows)
    weights = with_fields(rows, values.function.actions, ["weights"]).weights
    noise = weights @ errors**2 / (weights.sum() or 1.0)
    spread = variances[:, logged_actions(rows, values.function.actions)].sum(axis=1).mean()
    return float(np.sqrt(noise * spread)) / (values.units.reward_scale or 1.0)


def with_margin(values: Solution, sample: LawSample, law: Floats, margin: float | None) -> Solution:
    """The law's `values`, with other actions typically `margin` lower. None keeps the law."""
    function = cast(LinearFunction, values.function)
    units = values.units._replace(reward_scale=values.units.reward_scale or 1.0)
    one_reward = (largest_reward(sample.rows.rewards) or 1.0) / units.reward_scale
    theta, features = values.theta.reshape(function.actions, -1), sample.features
    lawful = np.arange(len(features)), sample.choices(features @ law.T)
    if margin is None:  # nothing is known of the others, so they are rated just below
        theta = sample.white.regress((features @ theta.T)[lawful])[None]
    margin = max(margin or 0.0, tuned.UNLOGGED_MARGIN * one_reward)
    # What all actions share changes no choice, and keeps the law's own value as it was.
    scores = law - sample.white.regress((features @ law.T)[lawful])
    theta = theta + margin / (np.median(sample.leads(law)) or 1.0) * scores
    rank_last(theta, sample.logged, sample.white.regress(np.full(len(features), one_reward)))
    return values._replace(theta=theta.ravel(), units=units)
