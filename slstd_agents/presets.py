"""Agents with the settings of Geist and Pietquin's pendulum experiment."""

import dataclasses
import math
from typing import Any

import gymnasium as gym

from slstd_agents.agents import KTDQ, SLSTDQ, NeuralLSTD, QAgent, QLearning
from slstd_agents.models import MLP, Linear, RBFGrid
from slstd_agents.settings import checked

PENDULUM_ID = "slstd/InvertedPendulum-v0"
# Lagoudakis and Parr's basis: for each action, a constant and nine Gaussians.
PENDULUM_BASIS = Linear(RBFGrid(3, low=[-math.pi / 4, -1], high=[math.pi / 4, 1], width=1.0))

_NETWORK = MLP((3,), action_input=True, standardize=False, hidden_scale=0.5, output_scale=0.5)
_TUNED_NETWORK = dataclasses.replace(
    _NETWORK, action_scale=0.3, hidden_scale=0.35, output_scale=0.0, tanh_output=True
)
_PENDULUM: dict[str, tuple[type[QAgent], dict[str, Any]]] = {
    "slstd-q": (SLSTDQ, {"model": PENDULUM_BASIS, "prior": 100.0}),
    "ktd-q": (KTDQ, {"model": PENDULUM_BASIS, "prior": 100.0, "fixed_point": False}),
    "q-learning": (
        QLearning,
        # The rate falls from 0.5 to 0.01 over 500 random episodes.
        {"model": PENDULUM_BASIS, "learning_rate": 0.5, "rate_delay": 103.0, "normalize": False},
    ),
    "neural-lstd": (
        NeuralLSTD,
        {"model": _NETWORK, "prior": 1.0, "value_prior": 0.01, "next_prior": 0.01},
    ),
    "neural-lstd-tuned": (
        NeuralLSTD,
        {
            "model": _TUNED_NETWORK,
            "gamma": 0.8,
            "prior": 4.0,
            "value_prior": 0.0075,
            "next_prior": 0.0075,
            "forgetting": 0.001,
        },
    ),
}
PENDULUM_NAMES = tuple(_PENDULUM)


def pendulum(name: str, *, seed: int | None = None, **changes: Any) -> QAgent:
    """The paper's agent called `name`, for `slstd/InvertedPendulum-v0`.

    The names are "slstd-q", "ktd-q", "q-learning", "neural-lstd" and "neural-lstd-tuned".
    None of the additions that ordinary tasks need is on. `changes` replace settings.
    """
    agent, settings = _PENDULUM[checked("name", name, str, choices=PENDULUM_NAMES)]
    as_published = {"gamma": 0.95, **agent.settings_type().as_dict()}
    with gym.make(PENDULUM_ID) as env:
        spaces = env.observation_space, env.action_space
    return agent(*spaces, seed=seed, **(as_published | settings | changes))
