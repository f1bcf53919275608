"""Files of styles [N, styles, w_dim]: NVIDIA's `projected_w.npz`, with the key `w`, or a bare `.npy`."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from stylegan.errors import InputError
from stylegan.inference import arguments
from stylegan.locations import expand_home


def encode_projected(w: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, w=w)
    return buffer.getvalue()


def read_projected(name: str, num_styles: int, w_dim: int) -> np.ndarray:
    """[N, num_styles, w_dim]. The file may leave out the axis of the images, or hold one w for all styles."""
    try:
        with Path(expand_home(name)).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            w = loaded if isinstance(loaded, np.ndarray) else loaded["w"]
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (KeyError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{name} is not an .npz file with an array named w, as `stylegan project` writes, or an .npy file."
        ) from None
    if w.shape in ((num_styles, w_dim), (w_dim,), (1, w_dim)):
        w = w.reshape(1, -1, w_dim)
    if w.shape[1:] == (1, w_dim):
        w = w.repeat(num_styles, axis=1)
    return arguments.checked_w(w, num_styles, w_dim, f"The w in {name}")
