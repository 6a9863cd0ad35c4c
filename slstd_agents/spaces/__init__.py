"""Gymnasium spaces as flat numbers, and back. All checking of users' values happens here."""

from slstd_agents.spaces.actions import ActionCodec
from slstd_agents.spaces.controls import ControlCodec, is_continuous
from slstd_agents.spaces.descriptions import describe_space, rebuild_space
from slstd_agents.spaces.observations import ObservationCodec
from slstd_agents.spaces.parts import Part, value_range

__all__ = [
    "ActionCodec",
    "ControlCodec",
    "ObservationCodec",
    "Part",
    "describe_space",
    "is_continuous",
    "rebuild_space",
    "value_range",
]
