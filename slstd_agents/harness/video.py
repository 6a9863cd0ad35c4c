"""A policy at work, as a GIF or an MP4. Frames go straight to ffmpeg, and no display is needed."""

import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio_ffmpeg
import numpy as np

from slstd_agents.harness.folders import PathLike
from slstd_agents.logs import Transitions
from slstd_agents.persistence.files import replacing

FORMATS = (".gif", ".mp4")
FASTEST_GIF = 50  # frames a second; browsers slow down anything faster
# H.264 needs even sides, and most players need yuv420p.
_MP4 = {
    "codec": "libx264",
    "output_params": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-preset", "veryfast", "-crf", "20"],
}
_LOSSLESS = {"codec": "qtrle", "pix_fmt_out": "rgb24"}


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
    if suffix not in FORMATS:
        raise ValueError(f"cannot write {path}: a video's name must end in .gif or .mp4")
    if env.render_mode != "rgb_array":
        raise ValueError('to be filmed, the env must be made with render_mode="rgb_array"')
    with replacing(path) as target, tempfile.TemporaryDirectory() as scratch:
        film = Path(scratch, "film.mov")
        with closing(_Camera(env, film, _MP4 if suffix == ".mp4" else _LOSSLESS)) as camera:
            played = Transitions.collect(camera, policy, steps=steps, episodes=episodes, seed=seed)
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


class _Camera(gym.Wrapper):
    def __init__(self, env: gym.Env, path: Path, encoding: dict[str, Any]) -> None:
        super().__init__(env)
        self._path, self._encoding = path, encoding
        self._shape: tuple[int, ...] = ()
        self._writer: Any = None

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._shoot()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._shoot()
        return result

    def close(self) -> None:
        """Finish the film. The env is the caller's, and stays open."""
        if self._writer is not None:
            self._writer.close()

    def _shoot(self) -> None:
        frame = np.asarray(self.env.render())
        if frame.ndim == 3 and frame.shape[2] == 4:  # as Matplotlib's canvas gives it
            frame = frame[..., :3]
        if frame.dtype != np.uint8 or frame.shape != (self._shape or (*frame.shape[:2], 3)):
            raise ValueError(
                f"the env rendered {frame.dtype} of shape {frame.shape}; "
                f"expected uint8 of shape {self._shape or '(height, width, 3)'}"
            )
        if self._writer is None:
            self._shape = frame.shape
            self._writer = imageio_ffmpeg.write_frames(
                str(self._path),
                (frame.shape[1], frame.shape[0]),
                fps=frame_rate(self.env),
                quality=None,
                macro_block_size=1,
                ffmpeg_log_level="error",
                **self._encoding,
            )
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(frame))


def _convert(film: Path, *arguments: str | Path) -> None:
    ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    command: list[str | Path] = [ffmpeg, "-y", "-v", "error", "-i", film, *arguments]
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if finished.returncode:
        raise OSError(f"ffmpeg could not write the video: {finished.stderr.strip()}")
