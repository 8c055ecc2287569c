"""Filming episodes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from vaml.errors import VamlError, install_hint, require
from vaml.folders import check_replaceable

_MARK = "Recorded by vaml"


class Filmed(gymnasium.Wrapper):
    """Writes each episode to the next of `paths` as an MP4, frame by frame.

    `env` must render as `rgb_array`. One of its steps lasts `repeat` frames of its `render_fps`.
    """

    def __init__(self, env: gymnasium.Env, paths: Iterable[Path], repeat: int = 1) -> None:
        super().__init__(env)
        self._paths, self._fps = iter(paths), (env.metadata.get("render_fps") or 30) / repeat
        self._writer: Any = None

    def reset(self, **options: Any) -> Any:
        self._finish()
        result, frame, path = self.env.reset(**options), self._frame(), next(self._paths)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = require("imageio_ffmpeg", "video").write_frames(
            str(path.resolve()),
            frame.shape[1::-1],
            fps=self._fps,
            macro_block_size=2,
            ffmpeg_log_level="error",
            output_params=["-metadata", f"comment={_MARK}", "-movflags", "faststart"],
        )
        self._writer.send(None)
        self._writer.send(frame)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._writer.send(self._frame())
        return result

    def close(self) -> None:
        self._finish()
        super().close()

    def _finish(self) -> None:
        if self._writer:
            self._writer.close()

    def _frame(self) -> np.ndarray:
        try:
            frame = np.asarray(self.env.render())
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise VamlError(
                f"Cannot draw the environment: {error}. {install_hint('video')}"
            ) from error
        except Exception as error:  # Each renderer has its own way to miss a screen.
            raise VamlError(
                f"Cannot draw the environment ({error!r}). Check its render method; without a "
                "screen, MuJoCo needs OSMesa (libosmesa6) or MUJOCO_GL=egl."
            ) from error
        if frame.shape[2:] != (3,) or frame.dtype != np.uint8:
            raise VamlError(
                "A video needs an environment whose render method gives bytes of shape "
                "[height, width, 3] under render_mode='rgb_array'. Add that, or leave video out."
            )
        return np.ascontiguousarray(frame)


def check_video(path: Path) -> None:
    """Refuse to film without the writer, or over any file but an earlier film."""
    require("imageio_ffmpeg", "video")
    check_replaceable(path, "a video by vaml", lambda old: _MARK.encode() in old.read_bytes())
