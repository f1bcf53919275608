"""NVIDIA's `projected_w.npz`: styles [N, styles, w_dim] under the key `w`."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from stylegan.errors import InputError
from stylegan.io.atomic import write_atomically


def save_projected(path: Path, w: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, w=w)
    write_atomically(path, buffer.getvalue())


def read_projected(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return arrays["w"]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not an .npz file with an array named w, as `stylegan project` writes.") from None
