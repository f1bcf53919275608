"""Both formats of `torch.save`, without torch."""

import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

from stylegan.errors import InputError
from stylegan.interop.torch_files import read_state_dict, view
from stylegan.interop.unpickling import fields_of, unpickle
from tests.interop.samples import HERE, Call, assert_identical, dump_calls, flipped

FILES = [HERE / "state_dict_zip.pth", HERE / "state_dict_legacy.pth"]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_dtypes_views_and_parameters(path):
    base, ones, zeros = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.ones(2, "f4"), np.zeros(2, "f4")
    expected = {
        **{"weight": ones, "bias": zeros, "running_mean": zeros, "running_var": ones},
        "num_batches_tracked": np.array(0, np.int64),
        "whole": base,
        "transposed": base.transpose(2, 0, 1),
        "sliced": base[1, 1:, ::2],
        "parameter": base * 2,
        "half": base.astype(np.float16),
        "bfloat16": base.astype(ml_dtypes.bfloat16),
        "mask": base > 5,
        "empty": np.zeros((0, 3), np.float32),
        "repeated": np.ones(3, np.float32),
    }
    found = read_state_dict(path)
    assert_identical(found, expected)
    assert all(array.flags.c_contiguous and array.flags.writeable for array in found.values())


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_cut_short_is_refused(path, tmp_path):
    content = path.read_bytes()
    for length in [*range(0, len(content), 97), len(content) - 1]:
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut (is damaged|was refused)"):
            read_state_dict(tmp_path / "cut")


def test_a_changed_value_in_a_zip_is_found(tmp_path):
    content = FILES[0].read_bytes()
    (tmp_path / "changed").write_bytes(flipped(content, content.index(np.arange(24, dtype="<f4").tobytes()) + 9))
    with pytest.raises(InputError, match="CRC"):
        read_state_dict(tmp_path / "changed")


def zipped(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", content)
    return path


def test_nothing_that_a_file_names_is_called(tmp_path):
    content = dump_calls(Call("os.makedirs", (str(tmp_path / "ran"),)), tmp_path / "legacy", 2).read_bytes()
    for path in (tmp_path / "legacy", zipped(tmp_path / "zip", content)):
        with pytest.raises(InputError, match="other than tensors by name"):
            read_state_dict(path)
    assert not (tmp_path / "ran").exists()


def test_a_file_that_is_missing_or_holds_something_else(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_state_dict(tmp_path / "missing")
    with pytest.raises(InputError, match="other than tensors by name"):
        read_state_dict(zipped(tmp_path / "zip", pickle.dumps({"epoch": 3})))


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [(1, (6,), (1,)), (6, (1,), (1,)), (0, (2, 3), (4, 1)), (0, (2,), (-1,)), (-1, (1,), (1,)), (0, (2**40,), (0,))],
)
def test_a_tensor_cannot_reach_outside_its_storage(offset, shape, strides):
    with pytest.raises(ValueError, match=r"tensor|strides"):
        view(np.zeros(6, "f4"), offset, shape, strides)


def test_an_ordered_dict_as_python_2_pickled_it_has_its_items():
    """LPIPS's weights are in such a file."""
    pickled = b"\x80\x02ccollections\nOrderedDict\n](](U\x01aK\x01e](U\x01bK\x02ee\x85R."
    assert fields_of(unpickle(io.BytesIO(pickled))) == pickle.loads(pickled) == {"a": 1, "b": 2}
