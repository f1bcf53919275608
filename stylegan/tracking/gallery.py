"""The pictures of `samples/`, few and small enough to embed in a page."""

import base64
import io
import re
from collections.abc import Collection
from pathlib import Path

from PIL import Image

MOST_PREVIEWS = 24
_MOST_PIXELS_A_SIDE = 768
_MOST_BYTES_OF_PNG = 200_000
_PREVIEW = re.compile(r"step([0-9]+)\.png")


class Gallery:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._encoded: dict[tuple[str, int], str] = {}  # By name and time of change.

    def previews(self, last_step: int, wanted: Collection[int] = ()) -> dict[int, str]:
        """File names by step, in order: those of the `wanted` steps, and a spread of the ones before them.

        Any after `last_step` are left from a killed start.
        """
        names = [path.name for path in self._folder.iterdir()] if self._folder.is_dir() else []
        found = sorted((int(match[1]), match[0]) for match in map(_PREVIEW.fullmatch, names) if match)
        found = [(step, name) for step, name in found if step <= last_step]
        chosen = _spread([each for each in found if each[0] in wanted], MOST_PREVIEWS - 2)
        earlier = [each for each in found if not chosen or each < chosen[0]]
        return dict(_spread(earlier, MOST_PREVIEWS - len(chosen)) + chosen)

    def embed(self, names: list[str]) -> dict[str, str]:
        """A data URL for each of those files that can be read. Only these stay in memory for the next call."""
        encoded = {}
        for name in names:
            try:
                key = name, (self._folder / name).stat().st_mtime_ns
                encoded[key] = self._encoded.get(key) or _data_url((self._folder / name).read_bytes())
            except (OSError, SyntaxError, ValueError):  # Pillow raises each of them for a damaged PNG.
                continue
        self._encoded = encoded
        return {name: url for (name, _), url in encoded.items()}


def _spread(previews: list[tuple[int, str]], most: int) -> list[tuple[int, str]]:
    stride = 1
    while len(previews[:-1:stride]) >= most:
        stride *= 2  # Doubling chooses among those chosen before, which are already encoded.
    return previews[:-1:stride] + previews[-1:]


def _data_url(content: bytes) -> str:
    with Image.open(io.BytesIO(content), formats=["PNG"]) as picture:
        if len(content) <= _MOST_BYTES_OF_PNG:
            picture.verify()
            return f"data:image/png;base64,{base64.b64encode(content).decode()}"
        picture.thumbnail((_MOST_PIXELS_A_SIDE, _MOST_PIXELS_A_SIDE), reducing_gap=1)
        opaque = Image.alpha_composite(Image.new("RGBA", picture.size, "grey"), picture.convert("RGBA"))
    jpeg = io.BytesIO()
    opaque.convert("RGB").save(jpeg, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
