"""Choosing previews from a run's `samples/` folder, and encoding them small enough to embed in a page."""

import base64
import io
from collections.abc import Collection

from PIL import Image

from stylegan.run_files import RunFiles

MOST_PREVIEWS = 24
_MOST_PIXELS_A_SIDE = 768
_MOST_BYTES_OF_PNG = 200_000


class Gallery:
    def __init__(self, files: RunFiles) -> None:
        self._files, self._folder = files, files.samples
        self._encoded: dict[tuple[str, int], str] = {}  # By name and time of change.

    def previews(self, last_step: int, wanted: Collection[int] = ()) -> dict[int, str]:
        """Choose a limited number of previews to show, and return their file names by step.

        The steps in `wanted` take priority, and earlier previews fill the remaining places. Previews after `last_step`
        are left out. They come from a launch that was killed, and will be drawn again.
        """
        found = [(step, path.name) for step, path in self._files.previews().items() if step <= last_step]
        chosen = _spread([each for each in found if each[0] in wanted], MOST_PREVIEWS - 2)
        earlier = [each for each in found if not chosen or each < chosen[0]]
        return dict(_spread(earlier, MOST_PREVIEWS - len(chosen)) + chosen)

    def embed(self, names: list[str]) -> dict[str, str]:
        """Encode the named previews as data URLs, skipping unreadable ones. Only these stay cached afterward."""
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
        stride *= 2  # Doubling keeps a subset of the earlier choice, which is already encoded.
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
