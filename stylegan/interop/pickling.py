"""Writing a pickle that names other programs' classes, with none of them installed."""

import io
import pickle
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from stylegan.interop.unpickling import StandIn


def dumps(value: Any, protocol: int, persistent_id: Callable[[Any], Any] | None = None) -> bytes:
    """Pickle plain data. Each `StandIn` in it is written as the class, function or object that it names."""
    pickler = _Pickler(file := io.BytesIO(), protocol)
    if persistent_id:
        pickler.persistent_id = persistent_id  # type: ignore[assignment]
    pickler.dump(value)
    return file.getvalue()


def pickled_array(array: np.ndarray) -> StandIn:
    """A `StandIn` that pickles as this array, with NumPy 1's module names.

    NumPy 2 reads those names too, whereas NumPy 1.23 cannot read NumPy 2's.
    """
    byte_order, code = array.dtype.str[0], array.dtype.str[1:]
    dtype = StandIn("numpy.dtype", (code, False, True), (3, byte_order, None, None, None, -1, -1, 0))
    state = 1, array.shape, dtype, False, array.tobytes()
    return StandIn("numpy.core.multiarray._reconstruct", (StandIn("numpy.ndarray"), (0,), b"b"), state)


class _Pickler(pickle._Pickler):
    """A pickler that can write a `StandIn`. It extends the Python one, as the C one imports every class it names."""

    write: Callable[[bytes], Any]
    save: Callable[[Any], None]
    memoize: Callable[[Any], None]

    def _save_stand_in(self, stand_in: StandIn) -> None:
        module, _, name = stand_in.name.rpartition(".")
        self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        if stand_in.arguments is not None:
            self.save(stand_in.arguments)
            self.write(pickle.REDUCE)
        self.memoize(stand_in)
        if stand_in.state is not None:
            self.save(stand_in.state)
            self.write(pickle.BUILD)

    dispatch: ClassVar[dict[type, Any]] = pickle._Pickler.dispatch | {StandIn: _save_stand_in}
