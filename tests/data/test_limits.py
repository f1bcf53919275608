"""Input past a stated limit is refused with one message, by a process that has little memory."""

import gzip
import json
import re
import struct
import tarfile

import pytest

from stylegan.errors import InputError
from stylegan.interop import read_network
from tests.data.drawing import load, npy, python, shade, write, write_tar, write_zip

CAPPED = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
from stylegan.cli import main
for source in sys.argv[2:]:
    print("status", main(["prepare", "--source", source, "--dest", sys.argv[1]]))
"""
IMAGE = {"a.png": shade(0)}
NESTED = b"[" * 100_000 + b"]" * 100_000


def zip_that_claims(size, path, *names):
    content = bytearray(write_zip(path, IMAGE | dict.fromkeys(names, b"0")).read_bytes())
    for header in list(re.finditer(b"PK\1\2", content))[1:]:
        struct.pack_into("<I", content, header.start() + 24, size)
    path.write_bytes(content)
    return path


def tar_that_claims_3_gb(path, kind):
    member = tarfile.TarInfo("a.png")
    member.type, member.size = kind, 3 * 10**9
    path.write_bytes(gzip.compress(member.tobuf() + bytes(4096)))
    return path


def test_each_is_refused_within_2_gb(folder):
    with (write(folder / "table", IMAGE) / "metadata.csv").open("wb") as sparse:
        sparse.truncate(3 * 10**9)
    cases = {
        zip_that_claims(3 * 10**9, folder / "image.zip", "b.png"): "limit of 1,000,000,000",
        zip_that_claims(3 * 10**9, folder / "labels.zip", "dataset.json"): "limit of 500,000,000",
        zip_that_claims(10**9, folder / "images.zip", "b.png", "c.png"): "limit of 200 times its size",
        tar_that_claims_3_gb(folder / "member.tgz", tarfile.REGTYPE): "limit of 200 times its size",
        tar_that_claims_3_gb(folder / "header.tgz", tarfile.XHDTYPE): "limit of 1,000,000 bytes",
        folder / "table": "limit of 500,000,000",
        write(folder / "json", IMAGE | {"dataset.json": NESTED}): "limit of 64 levels",
        write(folder / "lines", IMAGE | {"metadata.jsonl": NESTED}): "limit of 64 levels",
        write_tar(folder / "sidecar.tar", IMAGE | {"a.json": NESTED}): "limit of 64 levels",
        write_zip(folder / "deep.zip", {"a/" * 5000 + "a.png": shade(0)}): "limit of 64",
        write(folder / "deep", {"a/" * 70 + "a.png": shade(0)}): "limit of 64",
        write(folder / "shape", {"a.npy": npy([[0]]).replace(b"(1, 1), }" + b" " * 10, b"(900000, 900000), }")}): (
            "claims more than the file"
        ),
    }
    printed = python(CAPPED, folder / "out.zip", *cases).communicate()[0]
    *messages, rest = printed.split("status 2\n")
    assert not rest and "Traceback" not in printed, printed
    for message, expected in zip(messages, cases.values(), strict=True):
        assert expected in message


def test_links_cannot_multiply_a_folder_without_end(folder):
    write(folder, {"30/a.png": shade(0)})
    for level in range(30):
        (folder / str(level)).mkdir()
        for name in "ab":
            (folder / str(level) / name).symlink_to(folder / str(level + 1))
    with pytest.raises(InputError, match="routes to it through links, which is above the limit of 1,000"):
        load(folder / "0")


@pytest.mark.parametrize("label", [10**9, [0] * 100_001], ids=["class", "vector"])
def test_a_label_cannot_fill_the_memory(folder, label):
    with pytest.raises(InputError, match=r"99,999|limit of 100,000"):
        load(write(folder, IMAGE | {"dataset.json": json.dumps({"labels": [["a.png", label]]}).encode()}))


@pytest.mark.parametrize(("size", "message"), [(None, "header cannot be read"), (3 * 10**9, "limit of 25,000,000")])
def test_a_safetensors_header_that_is_deep_or_huge_is_refused(folder, size, message):
    header = b'{"a":' + NESTED + b"}"
    write(folder, {"a.safetensors": (size or len(header)).to_bytes(8, "little") + header})
    with pytest.raises(InputError, match=message):
        read_network(folder / "a.safetensors")
