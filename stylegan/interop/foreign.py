"""Opening another trainer's file as a `Network`. The trainer is recognised from the file's content."""

import io
import logging
from typing import Any

from stylegan.errors import InputError
from stylegan.interop import flaxmodels, nvidia_state_dicts, nvidia_tensorflow, nvidia_torch, rosinality, torch_files
from stylegan.interop.network import select
from stylegan.interop.reading import Pending, Unsupported
from stylegan.interop.unpickling import PastLimit, StandIn, explaining_faults, fields_of
from stylegan.io import trees
from stylegan.io.trees import Selection

log = logging.getLogger(__name__)

STARTS = b"\x80", torch_files.ZIP_START
_FORMATS = nvidia_torch, nvidia_tensorflow, nvidia_state_dicts, rosinality, flaxmodels
_WHAT = "a StyleGAN2 of NVIDIA, rosinality or flaxmodels"
# How much larger than the file its arrays may be. One half-precision generator may serve as both the averaged and the
# live one, and missing noise maps are drawn.
_MOST_GROWTH, _NOISE_BYTES = 8, 2**24


class ForeignNetwork:
    version: int | None = None

    def __init__(self, file: io.BufferedIOBase, location: str) -> None:
        self.location, self.size = location, file.seek(0, io.SEEK_END)
        with explaining_faults(location, _WHAT):
            saved = torch_files.load(file)
            format = next((each for each in _FORMATS if each.recognises(saved)), None)
            if format is None:
                raise InputError(
                    f"{location} is not {_WHAT}: it holds {_described(saved)}. Name a file that has G_ema, g_ema or "
                    "params_ema_G with the layers that those trainers give it, or TensorFlow's G, D and Gs."
                )
            try:
                self.kind: str = format.KIND
                self.tree: dict[str, Any] = format.read(saved, location)
            except Unsupported as error:
                raise InputError(f"{location} cannot be used: its generator {error}.") from None
            needed = sum(leaf.nbytes for _, leaf in trees.leaves(self.tree) if isinstance(leaf, Pending))
            if needed > _MOST_GROWTH * self.size + _NOISE_BYTES:
                raise PastLimit("unpacks to many times its size")

    def read(self, selection: Selection) -> dict[str, Any]:
        if "left_out" in self.tree["meta"] and selection.wants("state_D/params"):
            log.warning("%s: %s", self.location, self.tree["meta"]["left_out"])
        return select(self.tree, selection, lambda leaf: leaf.load() if isinstance(leaf, Pending) else leaf)

    def verify(self) -> bool:
        return False


def _described(saved: Any) -> str:
    if names := list(fields_of(saved)):
        return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")
    return f"a {saved.name if isinstance(saved, StandIn) else type(saved).__name__}"
