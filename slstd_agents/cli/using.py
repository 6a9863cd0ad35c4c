"""The commands that use a saved agent: play, evaluate, plot and export."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from slstd_agents.cli import options
from slstd_agents.cli.options import number, option
from slstd_agents.cli.output import say
from slstd_agents.harness import folders
from slstd_agents.harness.assignments import parse_assignments, parse_value
lazy from slstd_agents.harness import playing, saved_agents
lazy from slstd_agents.harness.picture import draw_values
lazy from slstd_agents.harness.tables import rounded
lazy from slstd_agents.harness.video import frame_rate, record
lazy from slstd_agents.rollout import evaluation

VIDEO_SECONDS = 20
Range = Annotated[tuple[float, float] | None, option("LOW HIGH", "", "what the agent has seen")]
_remark = partial(say, err=True)


def play(
    path: options.Saved,
    video: Annotated[Path | None, option("FILE", "Write a .gif or .mp4. Needs no display.")] = None,
    episodes: Annotated[int | None, number("Stop after this many episodes.")] = None,
    steps: Annotated[int | None, number("Stop after this many steps.")] = None,
    seed: options.Seed = 0,
    agent: options.OwnAgent = None,
    env: options.OtherEnv = None,
    env_args: options.EnvArgs = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Watch a saved agent, in a window or a video.

    The window plays until you close it or press Esc. On slstd/InvertedPendulum-v0, the left and
    right arrow keys shove the cart. A video is one episode, and at most 20 seconds, unless you
    say otherwise.
    """
    if video is not None:
        folders.refuse_existing(video, overwrite=overwrite)
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or SDL hunts for a display, noisily
    saved = saved_agents.open_to_use(path, agent, _remark)
    if video is None:
        playing.require_display()
    mode = "human" if video is None else "rgb_array"
    with saved_agents.env_for(saved, env, parse_assignments(env_args or ()), mode) as made:
        if video is not None:
            if episodes is None and steps is None:
                episodes, steps = 1, round(VIDEO_SECONDS * frame_rate(made))
            played = record(saved, made, video, steps=steps, episodes=episodes, seed=seed)
            say(f"Wrote {video}: {len(played):,} steps, reward {rounded(played.rewards.sum())}")
            return
        shown = playing.watch(saved, made, episodes=episodes, steps=steps, seed=seed)
        for count, played in enumerate(shown, 1):
            say(f"Episode {count}: return {rounded(played.rewards.sum())} in {len(played):,} steps")


def evaluate(
    path: options.Saved,
    episodes: Annotated[int, number("Episodes to run.")] = 100,
    seed: options.Seed = 0,
    agent: options.OwnAgent = None,
    env: options.OtherEnv = None,
    env_args: options.EnvArgs = None,
) -> None:
    """Measure a saved agent's return on fresh episodes."""
    saved = saved_agents.open_to_use(path, agent, _remark)
    with saved_agents.env_for(saved, env, parse_assignments(env_args or ())) as made:
        say(evaluation.evaluate(saved, made, episodes=episodes, seed=seed))


def plot(
    path: options.Saved,
    file: Annotated[Path | None, Argument(help="The picture; by default values.png.")] = None,
    x: Annotated[str | None, option("DIM", "A number from 0, or a log's column name.")] = None,
    y: Annotated[str | None, option("DIM", "The dimension going up.")] = None,
    x_range: Range = None,
    y_range: Range = None,
    at: Annotated[str | None, option("A,B,...", "Where the other dimensions are held.")] = None,
    agent: options.OwnAgent = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw what a saved agent has learned.

    Shows the value, the greedy action and its uncertainty over two dimensions of the observation:
    the first two, or those of --x and --y. With --x alone, it draws curves. Continuous
    actions have a panel for each actuator.
    """
    saved = saved_agents.open_saved(path, agent)
    file = file or saved_agents.saved_file(path).with_name("values.png")
    folders.refuse_existing(file, overwrite=overwrite)
    if x is None and y is not None:
        raise ValueError("--y needs --x")
    dimensions = [int(d) if d.isdecimal() else d for d in (x, y) if d is not None] or None
    count = len(dimensions) if dimensions else min(saved.observation_codec.size, 2)
    ranges = [x_range, y_range][: 2 if y_range else count]
    held = None if at is None else parse_value(at)
    draw_values(saved, file, dimensions=dimensions, ranges=ranges, at=held)
    say(f"Wrote {file}, from {saved_agents.saved_file(path)}")


def export(
    path: options.Saved,
    file: Annotated[Path, Argument(metavar="FILE", help="A C99 header (.h) or Python file (.py).")],
    name: Annotated[str | None, option("WORD", "Names the code.", "the file's name")] = None,
    precision: Annotated[
        Literal["double", "single"], Option(help="With single, a header computes in float alone.")
    ] = "double",
    agent: options.OwnAgent = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a controller that depends on nothing."""
    folders.refuse_existing(file, overwrite=overwrite)
    saved: Any = saved_agents.open_to_use(path, agent, _remark)
    policy = saved.greedy_policy() if hasattr(saved, "greedy_policy") else saved
    policy.export(file, name=name, precision=precision)
    say(f"Wrote {file}. The comment at its top says how to call it.")
    saved_agents.warn_of_action_codes(saved)
