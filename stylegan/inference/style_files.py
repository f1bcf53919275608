"""Files of styles and of edit directions, as this package and other StyleGAN tools write them.

Each is an `.npz`, an `.npy`, or a `.pt` file that `torch.save` wrote. Reading one runs no code from it.
"""

import io
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from stylegan.errors import InputError
from stylegan.inference import arguments
from stylegan.interop import torch_files
from stylegan.interop.unpickling import explaining_faults, fields_of
from stylegan.locations import expand_home

_TORCH_ENDINGS = ".pt", ".pth"


def encode_projected(w: np.ndarray) -> bytes:
    """Encode styles [N, styles, w_dim] as NVIDIA's `projected_w.npz`, which has them under the key `w`."""
    buffer = io.BytesIO()
    np.savez(buffer, w=w)
    return buffer.getvalue()


def encode_direction(direction: np.ndarray) -> bytes:
    """Encode an edit direction as an `.npz` file, under the key `direction`."""
    buffer = io.BytesIO()
    np.savez(buffer, direction=direction)
    return buffer.getvalue()


def read_projected(name: str | os.PathLike[str], num_styles: int, w_dim: int) -> np.ndarray:
    """Read a file of projected styles, and return them as [N, num_styles, w_dim].

    The file's array may lack the image axis, the style axis, or both. An array [num_styles, w_dim] is read as one
    image. In any other 2-D array, each row is an image's w.
    """
    w = _read_array(name, "w")
    if w.shape == (num_styles, w_dim):
        w = w[None]
    elif w.ndim in (1, 2) and w.shape[-1] == w_dim:
        w = w.reshape(-1, 1, w_dim)
    if w.shape[1:] == (1, w_dim):
        w = w.repeat(num_styles, axis=1)
    return arguments.checked_w(w, num_styles, w_dim, f"The w in {name}")


def read_direction(name: str | os.PathLike[str], num_styles: int, w_dim: int) -> np.ndarray:
    """A direction [num_styles, w_dim], from a file that holds it in any shape that `checked_direction` takes."""
    return arguments.checked_direction(_read_array(name, "direction"), num_styles, w_dim, f"The direction in {name}")


def _read_array(name: str | os.PathLike[str], key: str) -> np.ndarray:
    """Read the array named `key` from a file. If there is none and the file holds just one array, read that one.

    That fallback is refused for an array named `z`, `w` or `direction`, since the name shows that it is something else.
    """
    arrays = _read_arrays(name)
    if key in arrays:
        return arrays[key]
    if len(arrays) != 1 or arrays.keys() & {"z", "w", "direction"}:
        held = f"holds {', '.join(list(arrays)[:5])}, but" if arrays else "has"
        raise InputError(f"{name} {held} no array named {key}. Save the one that you mean under that name.")
    return next(iter(arrays.values()))


def _read_arrays(name: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    path = Path(expand_home(name))
    try:
        with path.open("rb") as file:
            if path.suffix.lower() in _TORCH_ENDINGS:
                return _read_tensors(file, os.fspath(name))
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else {key: np.asarray(loaded[key]) for key in loaded}
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{name} is not an .npz, .npy or .pt file of numbers.") from None


def _read_tensors(file: io.BufferedIOBase, name: str) -> dict[str, np.ndarray]:
    with explaining_faults(name, "a torch file"):
        saved = torch_files.load(file)
        named = {"": saved} if torch_files.is_tensor(saved) else fields_of(saved) or {}
        return {
            str(key): np.array(torch_files.tensor_of(value), np.float32)
            for key, value in named.items()
            if torch_files.is_tensor(value)
        }
