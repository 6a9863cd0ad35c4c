"""Geist and Pietquin's Algorithm 1, line by line in plain NumPy: the oracle for the compiled one.

It shares no code with the package. The speed benchmark uses it as the plain implementation.
"""

import numpy as np


class Algorithm1:
    """`q(thetas, obs)` gives a row of action values for each row of parameters."""

    def __init__(self, q, theta, M, P, Sigma, gamma, alpha=0.1, beta=2.0, kappa=0.0, guard=None):
        self.q, self.theta, self.gamma, self.guard = q, np.array(theta, float), gamma, guard
        self.M, self.P, self.Sigma = M.copy(), P.copy(), Sigma.copy()
        self.P_inverse, self.Sigma_inverse = np.linalg.inv(P), np.linalg.inv(Sigma)
        p = len(theta)
        self.scale = alpha**2 * (p + kappa)
        self.mean_weights = np.full(2 * p + 1, 0.5 / self.scale)
        self.mean_weights[0] = 1 - p / self.scale
        self.weights = self.mean_weights.copy()
        self.weights[0] += 1 - alpha**2 + beta

    def linearize(self, function, covariance, inverse):
        columns = np.linalg.cholesky(self.scale * covariance).T
        offsets = np.vstack([np.zeros(len(self.theta)), columns, -columns])
        images = function(self.theta + offsets)
        mean = self.mean_weights @ images
        cross = offsets.T @ (self.weights * (images - mean))
        variance = self.weights @ (images - mean) ** 2
        slope = inverse @ cross
        covariance -= np.outer(cross, cross) / (1 + variance)
        inverse += np.outer(slope, slope) / (1 + variance - cross @ slope)
        return mean, slope, images - mean - offsets @ slope

    def observe(self, obs, action, reward, next_obs, terminated, probabilities=None):
        def next_value(thetas):
            values = self.q(thetas, next_obs) * (not terminated)
            return values.max(axis=1) if probabilities is None else values @ probabilities

        q, A, error = self.linearize(lambda t: self.q(t, obs)[:, action], self.P, self.P_inverse)
        pq, C, next_error = self.linearize(next_value, self.Sigma, self.Sigma_inverse)
        noise = 1 + self.weights @ (error - self.gamma * next_error) ** 2
        denominator = noise + (A - self.gamma * C) @ self.M @ A
        if self.guard is not None and denominator < self.guard * noise:
            return
        K = self.M @ A / denominator
        self.theta = self.theta + K * (reward + self.gamma * pq - q)
        self.M = self.M - np.outer(K, self.M.T @ (A - self.gamma * C))


_CENTERS = np.array([(a, v) for a in (-np.pi / 4, 0, np.pi / 4) for v in (-1, 0, 1)])


def pendulum_features(obs):
    return np.append(np.exp(-0.5 * ((obs - _CENTERS) ** 2).sum(axis=1)), 1.0)


def pendulum_q(thetas, obs):
    return thetas.reshape(len(thetas), 3, 10) @ pendulum_features(obs)


def network_q(widths, action_codes=None, tanh_output=False):
    """A tanh network whose parameters are each unit's weights and then its bias, layer by layer."""

    def forward(thetas, inputs):
        units, start = np.tile(inputs, (len(thetas), 1)), 0
        for layer, width in enumerate(widths[1:], 2):
            stop = start + width * (units.shape[1] + 1)
            weights = thetas[:, start:stop].reshape(len(thetas), width, -1)
            units = np.einsum("tuk,tk->tu", weights[..., :-1], units) + weights[..., -1]
            if layer < len(widths) or tanh_output:
                units = np.tanh(units)
            start = stop
        return units

    if action_codes is None:
        return forward
    return lambda thetas, obs: np.hstack([forward(thetas, [*obs, c]) for c in action_codes])
