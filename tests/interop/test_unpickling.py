"""Whatever bytes a file holds, reading it runs nothing, and ends in a network or in one clear message."""

import contextlib
import io
import pickle
import pickletools
import random
import sys
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stylegan.errors import InputError
from stylegan.interop import export_network, read_network
from stylegan.interop.foreign import ForeignNetwork
from stylegan.interop.unpickling import unpickle
from stylegan.io.trees import Selection
from stylegan.networks.architecture import Architecture
from tests.interop import samples
from tests.interop.samples import Call, dump_calls, load_objects, random_network

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(min_size=1)
DATA = st.recursive(SCALARS, lambda each: st.lists(each) | st.tuples(each) | st.dictionaries(st.text("aé/"), each))


def read(content):
    return ForeignNetwork(io.BytesIO(content), "file").read(Selection())


def mutated(content, positions, rng):
    """With a few bytes changed, dropped or copied from elsewhere, at or just after these positions."""
    changed = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.choice(positions) + rng.choice([0, 0, 1, 2]), rng.choice(positions)
        changed[at : at + 1] = rng.choice(
            [rng.randbytes(1), content[other : other + 1], content[other : other + 5], b""]
        )
    return bytes(changed)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(DATA, st.integers(2, 5))
def test_plain_data_is_read_as_python_reads_it(value, protocol):
    assert unpickle(io.BytesIO(pickle.dumps(value, protocol))) == value


@pytest.mark.parametrize("source", [samples.TENSORFLOW_ADA, samples.FLAXMODELS], ids=lambda path: path.stem)
def test_a_file_with_changed_instructions_is_read_or_refused(source):
    content, rng, modules = source.read_bytes(), random.Random(0), set(sys.modules)
    positions, refused = [position for _, _, position in pickletools.genops(content)], 0
    for _ in range(60):
        try:
            read(mutated(content, positions, rng))
        except InputError as error:
            assert str(error).isprintable() and len(str(error)) < 2000
            refused += 1
    assert 0 < refused < 60
    assert not {name for name in sys.modules.keys() - modules if not name.startswith("encodings")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x8e" + (2**60).to_bytes(8, "little"), "ends early"),
        (b"\x96" + (2**40).to_bytes(8, "little"), "ends early"),
        (b"\x95" + (2**40).to_bytes(8, "little"), "ends early"),
        (b"Nr\xff\xff\xff\x7f.", "holds a NoneType"),
        (b"(" * 1000, "nested over 200 levels"),
        (b"})" + b"\x85" * 100_000 + b"Ns.", "holds a dict"),
        (b"\x82\x01.", "no instruction"),
        (b"c_codecs\nencode\nq\0X\0\1\0\0" + b"x" * 256 + b"\x85q\1" + b"h\0h\1R" * 9, "many times its size"),
    ],
    ids=["bytes", "bytearray", "frame", "memo", "marks", "deep key", "extension", "repeated text"],
)
def test_a_small_file_cannot_ask_for_much(content, message):
    with pytest.raises(InputError, match=message):
        read(b"\x80\x05" + content)


def test_instructions_are_counted():
    with pytest.raises(Exception, match="over 100 instructions"):
        unpickle(io.BytesIO(b"N0" * 100), most_instructions=100)


def test_a_network_that_holds_itself(path, refusal):
    network = Call("dnnlib.tflib.network.Network", (), {"variables": []})
    network.state["components"] = {"left": network, "right": network}
    assert "over 10,000 parts" in refusal("inspect", dump_calls(network, path))


def test_a_name_that_is_no_printable_text(path, refusal):
    networks = load_objects(samples.TENSORFLOW)
    for name in (("a",), "\x1b[2J"):
        networks[2].state["variables"][0] = (name, 1.0)
        assert "no valid name" in refusal("inspect", dump_calls(networks, path))


def test_a_zip_that_unpacks_to_far_more(path, refusal):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(10**6))
    assert "many times its size" in refusal("inspect", path)


@pytest.mark.parametrize("format", ["nvidia", "rosinality"])
def test_reading_takes_under_three_times_the_files_size(tmp_path, format):
    architecture = Architecture(8, 8, 3, 0, 8, 8, 1, 16384, 512 if format == "rosinality" else 128, None, "resnet")
    path = export_network(random_network(tmp_path / "run", architecture), format, tmp_path / "export")
    with contextlib.ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        read_network(path)
        assert path.stat().st_size / 2 < tracemalloc.get_traced_memory()[1] < 3 * path.stat().st_size
