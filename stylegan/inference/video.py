"""Encoding frames one at a time, to an MP4 or a GIF that a browser plays."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from stylegan import images
from stylegan.errors import InputError
from stylegan.inference.pictures import enlarged
from stylegan.io.atomic import replacing

_SHORTEST_SIDE = 128  # Smaller frames are enlarged. Players blur them, and some refuse them.
_LONGEST_SIDE = 8192  # What the highest level of H.264 is meant for.
_FASTEST_GIF = 50  # A GIF's delays are in hundredths of a second, and browsers take 1 to mean 10.
_FASTEST_MP4 = 240
_BT709, _SRGB, _LIMITED_RANGE = 1, 13, 1  # From FFmpeg's pixfmt.h.


@dataclasses.dataclass(frozen=True)
class Video:
    """A video file to write: its path, the size of its frames, the factor that enlarges them, and its frame rate."""

    path: Path
    height: int
    width: int
    scale: int
    fps: int

    @classmethod
    def plan(cls, path: Path, height: int, width: int, scale: int | None = None, fps: int | None = None) -> "Video":
        """Create a Video, with defaults for `scale` and `fps`. Raises InputError if it is too large or fast to play."""
        is_gif = path.suffix.lower() == ".gif"
        fps = fps or (_FASTEST_GIF if is_gif else 60)
        if fps > (fastest := _FASTEST_GIF if is_gif else _FASTEST_MP4):
            raise InputError(f"A {path.suffix} file plays at most {fastest} frames a second, not {fps}.")
        fitting = max(_LONGEST_SIDE // max(height, width), 1)
        scale = scale or min(math.ceil(_SHORTEST_SIDE / min(height, width)), fitting)
        if scale * max(height, width) > _LONGEST_SIDE:
            raise InputError(
                f"The video would be {scale * width}x{scale * height}, and a side can be at most {_LONGEST_SIDE}. "
                "Use a smaller grid or scale."
            )
        return cls(path, height, width, scale, fps)

    def write(self, frames: Iterable[np.ndarray]) -> None:
        """Encode uint8 [H, W, C] frames. The file appears only when it is whole."""
        with replacing(self.path, durable=True) as partial:
            # Without the prefix, FFmpeg would take the start of a name such as `12:30/a.mp4` for a protocol.
            (self._gif if self.path.suffix.lower() == ".gif" else self._mp4)(f"file:{partial}", frames)

    def _mp4(self, url: str, frames: Iterable[np.ndarray]) -> None:
        # With faststart the index comes first, so that playing can start before the download ends.
        with av.open(url, "w", format="mp4", options={"movflags": "+faststart"}) as container:
            stream = container.add_stream("libx264", self.fps, {"crf": "16"})
            # Colour is stored at half the resolution, which needs even sides.
            height, width = self.scale * self.height, self.scale * self.width
            padding = (0, height % 2), (0, width % 2), (0, 0)
            stream.height, stream.width, stream.pix_fmt = height + height % 2, width + width % 2, "yuv420p"
            # Untagged, each player would guess the colours from the size.
            codec = stream.codec_context
            codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _SRGB
            codec.color_range = _LIMITED_RANGE

            def converted(pixels: np.ndarray) -> av.VideoFrame:
                padded = np.pad(enlarged(np.asarray(_on_white(pixels)), self.scale), padding, mode="edge")
                frame = av.VideoFrame.from_ndarray(padded, "rgb24")
                return frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")

            _encode(container, stream, map(converted, frames))

    def _gif(self, url: str, frames: Iterable[np.ndarray]) -> None:
        with av.open(url, "w", format="gif", options={"loop": "0"}) as container:
            # Each frame has its own palette, so none may be stored as a difference from the one before.
            stream: Any = container.add_stream("gif", self.fps, {"gifflags": "0"})
            stream.height, stream.width, stream.pix_fmt = self.scale * self.height, self.scale * self.width, "pal8"

            def converted(pixels: np.ndarray) -> av.VideoFrame:
                image = _on_white(pixels).quantize(256)
                colours = np.reshape(image.getpalette() or [], (-1, 3))
                palette = np.full((256, 4), 255, np.uint8)  # Alpha comes first.
                palette[: len(colours), 1:] = colours
                indexed: Any = enlarged(np.atleast_3d(np.asarray(image)), self.scale)[..., 0], palette
                return av.VideoFrame.from_ndarray(indexed, "pal8")

            _encode(container, stream, map(converted, frames))


def _encode(container: Any, stream: Any, frames: Iterable[av.VideoFrame]) -> None:
    for number, frame in enumerate(frames):
        frame.pts = number
        container.mux(stream.encode(frame))
    container.mux(stream.encode(None))


def _on_white(pixels: np.ndarray) -> Image.Image:
    """Convert grey, RGB or RGBA pixels to a Pillow RGB image, with white behind any transparency."""
    image = images.to_pillow(pixels)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")
