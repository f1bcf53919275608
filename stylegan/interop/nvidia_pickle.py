"""The snapshots that NVIDIA's PyTorch trainers write. The source text that they embed is never looked at."""

import io
import logging
from typing import Any

import numpy as np

from stylegan.errors import InputError
from stylegan.interop import nvidia_weights
from stylegan.interop.network import select
from stylegan.interop.nvidia_modules import Module, Unsupported
from stylegan.interop.torch_files import LEGACY_MAGIC, PICKLED_TENSORS
from stylegan.interop.unpickling import ForbiddenGlobal, StandIns, explaining_faults, unpickle
from stylegan.io.trees import Selection

log = logging.getLogger(__name__)

_STAND_INS: StandIns = {
    **PICKLED_TENSORS,
    "dnnlib.util.EasyDict": dict,
    "torch_utils.persistence._reconstruct_persistent_obj": lambda saved: Module(saved["class_name"], saved["state"]),
}
_TENSORFLOW_NETWORKS = ("dnnlib.tflib.network.Network", "tfutil.Network")


class NvidiaPickle:
    kind = "NVIDIA pickle"
    version: int | None = None

    def __init__(self, file: io.BufferedIOBase, location: str) -> None:
        self.location, self.size = location, file.seek(0, io.SEEK_END)
        file.seek(0)
        with explaining_faults(location, "an NVIDIA StyleGAN2 snapshot"):
            try:
                self.tree = _entries(self._networks(file))
            except Unsupported as error:
                raise InputError(f"{location} cannot be used: its generator {error}.") from None

    def read(self, selection: Selection) -> dict[str, Any]:
        if "left_out" in self.tree["meta"] and selection.wants("state_D/params"):
            log.warning("%s: %s", self.location, self.tree["meta"]["left_out"])
        # Copies, so that the rest of the pickle can be freed.
        return select(self.tree, selection, lambda x: x.astype(np.float32, "C") if isinstance(x, np.ndarray) else x)

    def verify(self) -> bool:
        return False

    def _networks(self, file: io.BufferedIOBase) -> dict[str, Module]:
        try:
            saved = unpickle(file, _STAND_INS)
        except ForbiddenGlobal as name:
            if str(name) not in _TENSORFLOW_NETWORKS:
                raise
            raise InputError(
                f"{self.location} is a TensorFlow-era pickle. If it is a StyleGAN2, convert it in a checkout of "
                "NVlabs/stylegan2-ada-pytorch with `python legacy.py --source=OLD.pkl --dest=NEW.pkl`. "
                "StyleGAN 1 and Progressive GAN cannot be converted."
            ) from None
        if isinstance(saved, Module):
            saved = {"G_ema": saved}
        items = saved.items() if isinstance(saved, dict) else ()
        networks = {name: value for name, value in items if isinstance(value, Module)}
        if not networks.keys() & {"G_ema", "G"}:
            what = "a file of torch.save" if saved == LEGACY_MAGIC else "a pickle with no G_ema or G in it"
            raise InputError(f"{self.location} is {what}, not a snapshot of NVIDIA's trainer or a checkpoint of ours.")
        return networks


def _entries(networks: dict[str, Module]) -> dict[str, Any]:
    """The snapshot under a checkpoint's names."""
    averaged = networks.get("G_ema") or networks["G"]
    architecture = nvidia_weights.architecture_of(averaged, networks.get("D"))
    sampling = nvidia_weights.generator(averaged, architecture)
    shape = {name: getattr(architecture, name) for name in ("width", "height", "channels", "label_dim")}
    entries = {
        "meta": {},
        "architecture": vars(architecture),
        "dataset": shape | {"class_names": [str(number) for number in range(architecture.label_dim)]},
        **sampling,
    }
    if "G" in networks:
        entries["state_G"] = {"params": nvidia_weights.generator(networks["G"], architecture)["params_ema_G"]}
    if "D" in networks:
        try:
            entries["state_D"] = {"params": nvidia_weights.discriminator(networks["D"], architecture)}
        except Unsupported as error:
            entries["meta"] = {"left_out": f"The discriminator is left out, because it {error}."}
    return entries
