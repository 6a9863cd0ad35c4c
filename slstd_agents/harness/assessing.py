"""A saved agent's worth on a log, as a report and a picture."""

from pathlib import Path
from typing import Any

import numpy as np

from slstd_agents.harness import folders
from slstd_agents.harness.figures import CURVES, PLAIN_TEXT, drawing
from slstd_agents.logs import Transitions
from slstd_agents.models.acting import Acting
from slstd_agents.models.labels import actuator_labels, column_labels
from slstd_agents.prediction.assessment import Assessment, Response, assess, level_codes

SHOWN_READINGS, SHOWN_ACTUATORS = 5, 3


def assess_log(
    saved: Acting, path: folders.PathLike, *, gamma: float | None = None, **reading: Any
) -> tuple[Transitions, Assessment]:
    """The log is read as `fit` read the agent's own, but for the options in `reading`."""
    given = {name: value for name, value in reading.items() if value is not None}
    earlier = dict(saved.notes.get("reading", {}))
    if given.keys() & {"reward", "cost"}:
        earlier |= {"reward": None, "cost": None}
    log = Transitions.from_csv(path, **earlier | given)
    if (levels := saved.notes.get("action_levels")) and not log.action_labels:
        log = log._with(actions=level_codes(log.actions, levels, "the log has"))
    return log, assess(saved, log, gamma=getattr(saved, "gamma", 0.99) if gamma is None else gamma)


def draw_response(
    response: Response, policy: Acting, sample_time: float | None, path: Path
) -> None:
    """Each reading and actuator, as logged and as predicted under the policy."""
    logged_readings, logged_actions, readings, actions = response
    panels = [
        *list(zip(column_labels(policy), logged_readings.T, readings.T, strict=True))[
            :SHOWN_READINGS
        ],
        *list(zip(actuator_labels(policy), logged_actions.T, actions.T, strict=True))[
            :SHOWN_ACTUATORS
        ],
    ]
    with drawing(path, (7.5, 0.9 + 1.6 * len(panels)), CURVES | PLAIN_TEXT) as figure:
        column = figure.subplots(len(panels), sharex=True)
        for axes, (label, *both) in zip(column, panels, strict=True):
            for values, name in zip(both, ("Logged", "Predicted for the policy"), strict=True):
                axes.plot(np.arange(len(values)) * (sample_time or 1), values, lw=1.2, label=name)
            axes.set_ylabel(label[:24])
        column[0].set_title("The same start and disturbances")
        column[-1].set_xlabel("Seconds" if sample_time else "Steps")
        figure.legend(*column[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
