"""A policy at work, as a GIF or an MP4. Frames go straight to ffmpeg, and no display is needed."""

import subprocess
import tempfile
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
from gymnasium.wrappers import TransformObservation

from slstd_agents.harness.folders import PathLike
from slstd_agents.logs import Transitions
from slstd_agents.persistence.files import replacing

FASTEST_GIF = 50  # frames a second; browsers slow down anything faster
# H.264 needs even sides. A GIF starts as a lossless film.
_H264 = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-preset", "veryfast", "-crf", "20"]
_ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "output_params": _H264},
    ".gif": {"codec": "qtrle", "pix_fmt_out": "rgb24"},
}


def record(
    policy: Any,
    env: gym.Env,
    path: PathLike,
    *,
    steps: int | None = None,
    seed: int | None = None,
    episodes: int | None = None,
) -> Transitions:
    """Film `policy` in real time, and return the steps that it took.

    `env` must be made with `render_mode="rgb_array"`. Episodes follow one another until `steps`
    or `episodes` is reached.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in _ENCODINGS:
        raise ValueError(f"cannot write {path}: a video's name must end in .gif or .mp4")
    if env.render_mode != "rgb_array":
        raise ValueError('to be filmed, the env must be made with render_mode="rgb_array"')
    with replacing(path) as target, tempfile.TemporaryDirectory() as scratch:
        film = Path(scratch, "film.mov")
        with closing(_shoot(env, film, _ENCODINGS[suffix])) as shots:
            # The wrapper calls this after each reset and step, and the observation is unchanged.
            filmed: Any = TransformObservation(env, lambda obs: next(shots) or obs, None)
            played = Transitions.collect(filmed, policy, steps=steps, episodes=episodes, seed=seed)
        if suffix == ".mp4":  # which also shows up a film that a full disk cut short
            _convert(film, "-c", "copy", "-movflags", "+faststart", target)
        else:
            # Two passes, since in one ffmpeg would hold every frame until it knew the colours.
            palette, rate = Path(scratch, "palette.png"), min(frame_rate(env), FASTEST_GIF)
            _convert(film, "-vf", "palettegen=max_colors=128", palette)
            colouring = f"fps={rate}[film];[film][1:v]paletteuse=dither=none"
            _convert(film, "-i", palette, "-lavfi", colouring, target)
    return played


def frame_rate(env: gym.Env) -> float:
    return float(env.metadata.get("render_fps") or 30)


def _shoot(env: gym.Env, film: Path, encoding: dict[str, Any]) -> Generator[None]:
    """Adds the env's present frame to the film each time that it is advanced."""
    frame = np.atleast_3d(np.asarray(env.render()))
    height, width = frame.shape[:2]
    options = {"quality": None, "macro_block_size": 1, "ffmpeg_log_level": "error", **encoding}
    writer = imageio_ffmpeg.write_frames(str(film), (width, height), fps=frame_rate(env), **options)
    with closing(writer):
        writer.send(None)
        while frame.dtype == np.uint8 and frame.shape in ((height, width, 3), (height, width, 4)):
            writer.send(np.ascontiguousarray(frame[..., :3]))  # Matplotlib's canvas has an alpha
            yield
            frame = np.asarray(env.render())
    raise ValueError(
        f"the env rendered {frame.dtype} of shape {frame.shape}; "
        "expected uint8 of shape (height, width, 3), the same in every frame"
    )


def _convert(film: Path, *arguments: str | Path) -> None:
    ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    command: list[str | Path] = [ffmpeg, "-y", "-v", "error", "-i", film, *arguments]
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if finished.returncode:
        raise OSError(f"ffmpeg could not write the video: {finished.stderr.strip()}")
