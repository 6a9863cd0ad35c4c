"""A picture of what was learned: value, greedy action and uncertainty."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slstd_agents.agents import Agent, QAgent, memoryless
from slstd_agents.arrays import Floats
from slstd_agents.harness.assignments import require_known
from slstd_agents.harness.figures import PLAIN_TEXT, drawing
from slstd_agents.harness.folders import PathLike
from slstd_agents.models.acting import Acting
from slstd_agents.models.action_values import ActionValued
from slstd_agents.models.labels import (
    action_codec_of,
    action_labels,
    actuator_labels,
    column_labels,
)
from slstd_agents.models.moments import summarize
from slstd_agents.settings import checked
from slstd_agents.spaces import is_continuous, value_range
from slstd_agents.spaces.numbers import as_floats

_MOST_POINTS = 1_000_000
_MOST_ACTION_LABELS = 12
_PANELS_ACROSS = 4
_GREEDY = "Greedy action"


class _Panel(NamedTuple):
    title: str
    shown: np.ndarray  # a number for each point
    style: dict[str, Any]  # of its image
    actions: list[str] | None = None  # what the numbers stand for, if they are indices


def draw_values(
    source: Acting,
    path: PathLike | None = None,
    *,
    dimensions: Sequence[int | str] | None = None,
    ranges: Sequence[tuple[float, float] | None] | None = None,
    at: Any = None,
    observations: Any = None,
    names: Sequence[str] | None = None,
    resolution: int = 64,
) -> Figure:
    """Draw an agent or a policy over one or two numbers of its observation.

    It shows the value, the greedy action and the uncertainty, as far as the source has them.
    A continuous policy has a panel for each actuator. One with a memory is drawn at rest.

    Args:
        path: Where to write the figure, in the format that the suffix names.
        dimensions: Positions in the flattened observation, or names. By default the first two.
        ranges: (low, high) or None for each dimension. By default the range of `observations`,
            or else of what the model has seen, or else the space's bounds.
        at: The observation at which the other numbers are held. By default a typical one.
        observations: A batch from which to take the ranges and the typical observation.
        names: What to call each number of the observation.
        resolution: Points along a continuous dimension.
    """
    codec = source.observation_codec
    labels = column_labels(source) if names is None else list(map(str, names))
    if len(labels) != codec.size:
        raise ValueError(f"names has {len(labels)} entries; expected {codec.size}")
    columns = _columns(dimensions, labels)
    if ranges is not None and len(ranges) != len(columns):
        raise ValueError(f"ranges has {len(ranges)} entries; expected {len(columns)}")
    resolution = checked("resolution", resolution, int, 2, 1000)

    low, held, high = _extent(source, observations)
    if at is not None:
        codec.writer(held, "at")(at)
    ticks = []
    for column, given in zip(columns, ranges or [None] * len(columns), strict=True):
        ends = as_floats((low[column], high[column]) if given is None else given, "a range")
        if given is not None and (ends.shape != (2,) or ends[0] >= ends[1]):
            raise ValueError(f"a range must be (low, high) with low under high; got {given}")
        if codec.discrete[column]:
            first, last = np.rint(np.clip(ends, codec.low[column], codec.high[column]))
            count = min(last - first + 1, _MOST_POINTS ** (1 / len(columns)))
            ticks.append(np.rint(np.linspace(first, last, int(count))))
        else:
            ticks.append(np.linspace(ends[0], ends[1], resolution))
    grids = np.meshgrid(*ticks)
    rows = np.tile(held, (grids[0].size, 1))
    rows[:, columns] = np.stack([grid.ravel() for grid in grids], axis=1)

    if isinstance(source, ActionValued):
        panels = _action_value_panels(source, rows)
    else:
        panels = _policy_panels(source, rows)
    across, down = min(len(panels), _PANELS_ACROSS), -(-len(panels) // _PANELS_ACROSS)
    others = [f"{labels[k]} = {held[k]:.3g}" for k in range(codec.size) if k not in columns]
    slice_text = ", ".join(others[:6] + ["…"] * (len(others) > 6))
    heading = [str(source.notes.get("env_id", "")), f"at {slice_text}" if others else ""]
    with drawing(path, (4.4 * across, 3.9 * down), PLAIN_TEXT) as figure:
        figure.suptitle(" ".join(heading).strip(), fontsize="medium")
        for place, panel in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, place)
            _draw_panel(axes, ticks, panel)
            for axis, column in zip((axes.xaxis, axes.yaxis), columns, strict=False):
                axis.set_label_text(labels[column])
                locator = MaxNLocator(6, integer=codec.discrete[column], min_n_ticks=1)
                axis.set_major_locator(locator)
    return figure


def _columns(dimensions: Sequence[int | str] | None, labels: list[str]) -> list[int]:
    if dimensions is None:
        return [0, 1][: len(labels)]
    columns = []
    for dimension in dimensions:
        if isinstance(dimension, str):
            require_known([dimension], labels, "there is no dimension")
            dimension = labels.index(dimension)
        columns.append(checked("a dimension", dimension, int, 0, len(labels) - 1))
    if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
        raise ValueError(f"dimensions must be one, or two different ones; got {dimensions}")
    return columns


def _extent(source: Acting, observations: Any) -> tuple[Floats, Floats, Floats]:
    """The lowest, a typical and the highest value of each number of an observation."""
    codec = source.observation_codec
    if source.remembers:  # a state's first columns are the observation's
        inner, memory = memoryless(source), source.memory  # type: ignore[attr-defined]
        rows = None if observations is None else codec.read(observations, "observations")[0]
        extent = _extent(inner, None if rows is None else memory.nested(memory.start(rows)))
        return extent[0][: codec.size], extent[1][: codec.size], extent[2][: codec.size]
    if isinstance(source, Agent) and not isinstance(source, ActionValued):
        source = source.greedy_policy()  # type: ignore[assignment]
    if isinstance(source, ActionValued):
        scaler = source.solution().function.scaler
        (low, high), has_data = scaler.bounds, scaler.has_data
        typical, _, lowest, highest = summarize(scaler.moments)
    else:
        low, high = codec.low, codec.high
        usual = getattr(source, "reading_range", (low, high))
        lowest, highest = np.where(np.isfinite(usual).all(axis=0), usual, 0)
        typical, has_data = (lowest + highest) / 2, bool((highest > lowest).any())
    if observations is not None:
        rows = codec.read(observations, "observations")[0]
        lowest, typical, highest = np.quantile(rows, [0, 0.5, 1], axis=0, method="lower")
    # With no bound and no data, two units from the other bound, or around the one value seen.
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, typical - 1))
    high = np.where(np.isfinite(high) & (high > low), high, low + 2)
    if observations is None and not has_data:
        typical = (low + high) / 2
    seen = highest > lowest
    low = np.where(codec.discrete, codec.low, np.where(seen, lowest, low))
    high = np.where(codec.discrete, codec.high, np.where(seen, highest, high))
    typical = np.clip(np.where(codec.discrete, np.rint(typical), typical), codec.low, codec.high)
    return low, typical, high


def _action_value_panels(source: ActionValued, rows: Floats) -> list[_Panel]:
    values = source._values(rows)
    best = values.argmax(axis=1)
    panels = [_value_panel(values.max(axis=1)), _choice_panel(source, best)]
    if isinstance(source, QAgent):
        with suppress(NotImplementedError):  # not every method keeps a covariance
            deviations = source.learner.deviations(rows)[np.arange(len(rows)), best]
            panels.append(_Panel("Uncertainty", deviations, {"cmap": "magma"}))
    return panels


def _policy_panels(source: Acting, rows: Floats) -> list[_Panel]:
    batch = list(map(source.observation_codec.decode, rows))
    actions = source.predict(batch)[0]
    panels = [_value_panel(source.value(batch))] if hasattr(source, "value") else []
    if hasattr(source, "q_values"):
        panels = [_value_panel(source.q_values(batch).max(axis=1))]
    if not is_continuous(source.action_space):
        return [*panels, _choice_panel(source, action_codec_of(source).indices(actions, "actions"))]
    columns = actions.reshape(len(rows), -1).T
    actuators = zip(
        actuator_labels(source), columns, *value_range(source.action_space), strict=True
    )
    for label, column, low, high in actuators:
        title = _GREEDY if len(columns) == 1 else f"{_GREEDY}: {label}"
        panels.append(_Panel(title, column, {"cmap": "coolwarm", "clim": (low, high)}))
    return panels


def _value_panel(values: Floats) -> _Panel:
    return _Panel("Value", values, {"cmap": "viridis"})


def _choice_panel(source: Acting, indices: np.ndarray) -> _Panel:
    actions = action_labels(source)
    colours = mpl.colormaps["coolwarm" if len(actions) <= 3 else "turbo"]
    style = {"cmap": colours.resampled(len(actions)), "clim": (-0.5, len(actions) - 0.5)}
    return _Panel(_GREEDY, indices, style, actions)


def _draw_panel(axes: Axes, ticks: list[Floats], panel: _Panel) -> None:
    title, shown, style, actions = panel
    axes.set_title(title)
    if len(ticks) == 1:
        axes.plot(ticks[0], shown, "." if actions else ".-", markersize=4)
        scale = axes.yaxis
    else:
        x, y = ticks
        dx, dy = (np.ptp(t) / (len(t) - 1) / 2 if len(t) > 1 else 0.5 for t in ticks)  # half a cell
        style = style | {"extent": (x[0] - dx, x[-1] + dx, y[0] - dy, y[-1] + dy)}
        shown = shown.reshape(len(y), len(x))
        image = axes.imshow(shown, origin="lower", aspect="auto", interpolation="nearest", **style)
        scale = axes.figure.colorbar(image, ax=axes).ax.yaxis
    if actions:
        stride = -(-len(actions) // _MOST_ACTION_LABELS)
        scale.set_ticks(range(0, len(actions), stride), actions[::stride])
