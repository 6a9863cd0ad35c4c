"""Gymnasium spaces as flat numbers, and back. All checking of users' values happens here."""

from slstd_agents.spaces.actions import ActionCodec
from slstd_agents.spaces.descriptions import describe_space, rebuild_space
from slstd_agents.spaces.observations import ObservationCodec

__all__ = ["ActionCodec", "ObservationCodec", "describe_space", "rebuild_space"]
