"""Agents: spaces, exploration and the policy, around a learner and a model."""

from slstd_agents.agents.actor_critic import ActorCritic
from slstd_agents.agents.actor_policy import ActorPolicy
from slstd_agents.agents.agent import Agent
from slstd_agents.agents.one_pass import KTDQ, SLSTDQ, NeuralLSTD, QLearning
from slstd_agents.agents.planned_policy import PlannedPolicy
from slstd_agents.agents.planner import Planner
from slstd_agents.agents.policy import Policy
from slstd_agents.agents.q_agent import QAgent
from slstd_agents.agents.remembering import RememberingAgent, memoryless
from slstd_agents.agents.remembering_policy import RememberingPolicy
from slstd_agents.agents.replay import LSPI, FittedQ

AGENTS: dict[str, type[Agent]] = {
    agent.kind: agent
    for agent in (SLSTDQ, NeuralLSTD, KTDQ, QLearning, FittedQ, LSPI, Planner, ActorCritic)
}

__all__ = [
    "AGENTS",
    "KTDQ",
    "LSPI",
    "SLSTDQ",
    "ActorCritic",
    "ActorPolicy",
    "Agent",
    "FittedQ",
    "NeuralLSTD",
    "PlannedPolicy",
    "Planner",
    "Policy",
    "QAgent",
    "QLearning",
    "RememberingAgent",
    "RememberingPolicy",
    "memoryless",
]
