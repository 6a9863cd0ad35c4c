"""The comment and the lists of numbers that both languages share."""

import re
import textwrap

import numpy as np

from slstd_agents.export.controller import Controller
from slstd_agents.export.memory import Remembers
from slstd_agents.models.acting import Acting
from slstd_agents.models.labels import action_labels, actuator_labels, column_labels
from slstd_agents.spaces import ControlCodec


def legend(policy: Acting, controller: Controller) -> list[str]:
    """What each number of an observation and each action is. Safe in a comment or docstring."""
    codec, seen = policy.observation_codec, controller.training_range
    lines = [f"Learned on {policy.notes['env_id']}.", ""] if "env_id" in policy.notes else []
    lines.append("The numbers of an observation:")
    for k, label in enumerate(column_labels(policy)):
        values = f", from {codec.low[k]:.0f} to {codec.high[k]:.0f}" if codec.discrete[k] else ""
        if seen is not None and not codec.discrete[k]:
            values = f", from {seen[0][k]:.6g} to {seen[1][k]:.6g} in training"
        lines.append(f"{k:5}  {label}{values}")
    if seen is None:
        lines += ["", "The training data's range was not recorded, so far_readings cannot tell."]
    if isinstance(controls := controller.codec, ControlCodec):
        lines += ["", "The numbers of an action:"]
        for k, label in enumerate(actuator_labels(policy)):
            lines.append(f"{k:5}  {label}, from {controls.low[k]:g} to {controls.high[k]:g}")
    else:
        order = "masks and values" if controller.convert else "their indices"
        lines += ["", f"The actions, in the order of {order}:"]
        lines += [f"{index:5}  {label}" for index, label in enumerate(action_labels(policy))]
    if isinstance(policy, Remembers) and isinstance(controls, ControlCodec) and controller.convert:
        kind = "actions" if policy.memory.moves is None else "moves"
        lines += ["", f"The {kind}, in the order of masks and values:"]
        lines += [f"{index:5}  {label}" for index, label in enumerate(action_labels(policy.inner))]
    # Users' text gets here. Nothing is left that can end a comment, a line or a string.
    return [re.sub(r"[^A-Za-z0-9 _.,:;=+()\[\]'/-]", "_", line[:96]) for line in lines]


def number_lines(array: np.ndarray) -> str:
    """Every number with all its digits, and a comma after each."""
    numbers = list(map(repr, array.ravel().tolist()))
    width = max(1, 96 // (max(map(len, numbers)) + 2))
    rows = (", ".join(numbers[start : start + width]) for start in range(0, len(numbers), width))
    return textwrap.indent(",\n".join(rows) + ",", "    ")
