"""The file: any tree comes back, any damage is found, and nothing in it is run."""

import io
import json
import pickle
import struct
from pathlib import Path

import dill
import jax
import ml_dtypes
import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from stylegan.checkpoint import Checkpointer, DamagedCheckpointError, NewerFormatError, read_checkpoint
from stylegan.errors import InputError

EXTENDED = [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn]
LAYOUTS = [lambda a: a, lambda a: a.T, lambda a: a[::-2] if a.ndim else a, lambda a: np.broadcast_to(a, (2, *a.shape))]

shapes = np_st.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
dtypes = np_st.scalar_dtypes() | np_st.unicode_string_dtypes() | np_st.byte_string_dtypes()
extended_arrays = st.sampled_from(EXTENDED).flatmap(
    lambda dtype: np_st.arrays(f"u{np.dtype(dtype).itemsize}", shapes).map(lambda bits: bits.view(dtype))
)
arrays = st.builds(
    lambda a, layout: layout(a), np_st.arrays(dtypes, shapes) | extended_arrays, st.sampled_from(LAYOUTS)
)
keys = st.text() | st.integers() | st.none() | st.tuples(st.integers(), st.text())
scalars = keys | st.booleans() | st.floats() | st.binary() | st.complex_numbers() | st.sets(keys) | st.frozensets(keys)
trees = st.recursive(
    arrays | arrays | scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=12,
)


class NumPyOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) in [("numpy", "ndarray"), ("builtins", "complex")]
        return super().find_class(module, name)


def save(folder, **entries):
    with Checkpointer(folder, allow_nonfinite="tree") as checkpointer:
        return Path(checkpointer.save(7, entries, required=True))


def assert_same(actual, expected):
    if isinstance(actual, dict) and isinstance(expected, np.ndarray):
        actual = actual["data"].view(getattr(ml_dtypes, actual["__dtype__"]))
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float | complex):
        assert repr(actual) == repr(expected)
    else:
        assert actual == expected


def with_index(path, edit=lambda index: None, version=1, index_size=None):
    """Rewrite a file's index and footer with sound checksums, from the documented layout alone."""
    data = path.read_bytes()
    _, size, _ = struct.unpack("<QQQ", data[-40:-16])
    index = json.loads(data[-40 - size : -40])
    edit(index)
    text = json.dumps(index).encode()
    fields = struct.pack("<QQQ", version, index_size or len(text), xxhash.xxh3_64_intdigest(text))
    footer = fields + struct.pack("<Q", xxhash.xxh3_64_intdigest(fields)) + b"SG2CKPT\n"
    path.write_bytes(data[: -40 - size] + text + footer)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(trees)
def test_any_tree_comes_back_from_our_loader_and_from_pickle(tmp_path_factory, tree):
    path = save(tmp_path_factory.mktemp("tree"), tree=tree)
    assert_same(read_checkpoint(path)["tree"], tree)
    assert_same(NumPyOnlyUnpickler(io.BytesIO(path.read_bytes())).load()["tree"], tree)


def test_a_tree_that_spans_many_pickle_frames_opens_with_dill(tmp_path):
    shared = np.arange(300_000, dtype=np.float32)
    tree = {"many": {f"leaf{i}": np.full(2, i) for i in range(3000)}, "text": "x" * 100_000, "twice": [shared, shared]}
    path = save(tmp_path, tree=tree)
    with path.open("rb") as file:
        assert_same(dill.load(file), {"format_version": 1, "step": 7, "meta": {}, "tree": tree})
    assert_same(read_checkpoint(path)["tree"], tree)


def test_bfloat16_and_keys_are_tagged_for_numpy(tmp_path):
    path = save(tmp_path, half=np.ones(2, ml_dtypes.bfloat16), key=jax.random.key(5))
    plain = pickle.loads(path.read_bytes())
    assert_same(plain["half"], {"__dtype__": "bfloat16", "data": np.full(2, 0x3F80, np.uint16)})
    assert_same(plain["key"], {"__prng_impl__": "threefry2x32", "data": np.array([0, 5], np.uint32)})


@pytest.fixture
def small_file(tmp_path):
    return save(tmp_path, a=np.arange(3.0), b={"half": np.ones(2, ml_dtypes.bfloat16), "none": np.ones(0), "n": 1})


@pytest.mark.parametrize("mask", [0x01, 0x02, 0xFF])
def test_every_altered_byte_is_found(small_file, mask):
    good = small_file.read_bytes()
    with small_file.open("r+b", buffering=0) as file:
        for position in range(len(good)):
            file.seek(0)
            file.write(good[:position] + bytes([good[position] ^ mask]) + good[position + 1 :])
            with pytest.raises(DamagedCheckpointError):
                read_checkpoint(small_file)


def test_every_truncation_is_found(small_file):
    with small_file.open("r+b", buffering=0) as file:
        for size in reversed(range(small_file.stat().st_size)):
            file.truncate(size)
            with pytest.raises(DamagedCheckpointError):
                read_checkpoint(small_file)


@pytest.mark.parametrize("edit", [lambda data: data + b"\0", lambda data: data * 2, lambda data: data[:9] + data[10:]])
def test_added_and_missing_bytes_are_found(small_file, edit):
    small_file.write_bytes(edit(small_file.read_bytes()))
    with pytest.raises(DamagedCheckpointError):
        read_checkpoint(small_file)


def test_a_foreign_pickle_is_refused_and_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "foreign.pickle").write_bytes(pickle.dumps({"step": MakesAFile()}))
    with pytest.raises(DamagedCheckpointError, match="not a checkpoint"):
        read_checkpoint(tmp_path / "foreign.pickle")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "claim",
    [
        {"shape": [10**15]},
        {"shape": [0, 10**30]},
        {"shape": [1] * 100},
        {"shape": [-3]},
        {"shape": [1.5]},
        {"shape": None},
        {"offset": 10**12},
        {"dtype": "|O8"},
        {"dtype": "<f3"},
        {"dtype": "finfo"},
        {"prng_impl": ["a"]},
    ],
    ids=str,
)
def test_an_index_with_absurd_claims_is_refused(small_file, claim):
    with_index(small_file)
    assert read_checkpoint(small_file)["step"] == 7
    with_index(small_file, lambda index: dict(index["tree"]["dict"])["a"]["array"].update(claim))
    with pytest.raises(DamagedCheckpointError, match="index is impossible"):
        read_checkpoint(small_file)


def test_a_footer_with_an_absurd_size_is_refused(small_file):
    with_index(small_file, index_size=2**60)
    with pytest.raises(DamagedCheckpointError, match="claims an index"):
        read_checkpoint(small_file)


@pytest.mark.parametrize("keeps_our_footer", [True, False])
def test_a_newer_format_is_refused_and_left_untouched(tmp_path, fill, listing, keeps_our_footer):
    newest = Path(fill(tmp_path, 1, 2)[-1])
    if keeps_our_footer:
        with_index(newest, version=2)
    else:
        newest.write_bytes(dill.dumps({"format_version": 2, "step": 2}))
    before = newest.read_bytes()

    with Checkpointer(tmp_path) as checkpointer:
        for attempt in (checkpointer.peek, checkpointer.restore, lambda: checkpointer.save(2)):
            with pytest.raises(NewerFormatError, match=r"format 2.*Upgrade"):
                attempt()
    assert listing(tmp_path) == ["ckpt_1.pickle", "ckpt_2.pickle"]
    assert newest.read_bytes() == before


def test_reading_one_entry_touches_no_other(tmp_path, fill, flip):
    (path,) = fill(tmp_path, 1)
    flip(path)
    assert_same(read_checkpoint(path, only=["ema"]), {"ema": np.arange(3)})
    with pytest.raises(DamagedCheckpointError, match="weights fails its checksum"):
        read_checkpoint(path, only=["weights"])


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (type("Text", (str,), {})("unseen"), "entry/x, a Text"),
        (iter([]), "entry/x, a list_iterator"),
        (np.array([None]), "entry/x, an array of dtype object"),
        (np.ma.masked_array([1]), "masked array"),
        ({print: 1}, "the key"),
        (cycle(), "contains itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_file_cannot_hold_is_named(tmp_path, listing, value, message):
    with pytest.raises(InputError, match=message):
        save(tmp_path, entry={"x": value})
    assert listing(tmp_path) == []


@pytest.mark.slow
def test_an_array_past_two_gibibytes(tmp_path):
    big = np.zeros(2**31 + 8, np.uint8)
    big[-1] = 9
    path = save(tmp_path, big=big, after=np.arange(3))
    try:
        with path.open("rb") as file:
            for load in (lambda: read_checkpoint(path), lambda: pickle.load(file)):
                tree = load()
                assert (tree["big"].shape, tree["big"][-1], list(tree["after"])) == (big.shape, 9, [0, 1, 2])
                del tree
    finally:
        path.unlink()
