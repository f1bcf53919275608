"""Weights are the published ones or the user's own, and anything else is one clear error."""

import dataclasses
import functools
import hashlib
import http.server
import logging
import re
import threading
from typing import get_args

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy

from stylegan.config.evaluation import Features
from stylegan.errors import InputError, StyleGANError
from stylegan.features import dinov2 as vit
from stylegan.features import load_features
from stylegan.features.weights import Published, fingerprint, read_named_weights, read_weights
from stylegan.interop import torch_files

SHAPES = {"kernel": (2, 3)}
CONTENT = safetensors.numpy.save({"kernel": np.ones((2, 3), np.float16)})


@pytest.fixture
def served(tmp_path, cache):
    """A file on a web server, and its description."""
    file = tmp_path / "tiny.safetensors"
    file.write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield file, Published(f"http://127.0.0.1:{server.server_port}/{file.name}", hashlib.sha256(CONTENT).hexdigest())
        server.shutdown()


def test_a_download_is_kept_and_mended_if_the_cache_spoils_it(served, cache):
    file, published = served
    read_weights("tiny", published, SHAPES, None)
    published.fetch().write_bytes(CONTENT[:-1] + b"\0")
    read_weights("tiny", published, SHAPES, None)
    file.unlink()
    kernel = read_weights("tiny", published, SHAPES, None)["kernel"]
    np.testing.assert_array_equal(kernel, np.ones((2, 3), np.float32), strict=True)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "404"), (CONTENT[:-1] + b"\0", "SHA-256")], ids=["gone", "other"]
)
def test_a_bad_download_says_how_to_give_a_file_and_is_not_kept(served, cache, content, cause):
    file, published = served
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(InputError, match=f"tiny's weights.*{cause}.*{published.url}.*eval.weights or --weights"):
        read_weights("tiny", published, SHAPES, None)
    assert all(path.suffix == ".lock" for path in cache.glob("downloads/*"))


def test_a_server_that_fails_is_no_bad_input(served, monkeypatch):
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", lambda handler: handler.send_error(503))
    with pytest.raises(StyleGANError, match=r"tiny's weights.*503") as raised:
        read_weights("tiny", served[1], SHAPES, None)
    assert raised.value.exit_status == 75


def test_weights_arrive_on_a_file_system_without_locks(served, monkeypatch):
    def no_locks(*_, **__):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr("fcntl.flock", no_locks)
    assert read_weights("tiny", served[1], SHAPES, None)["kernel"].sum() == 6


def test_a_hub_out_of_reach_says_how_to_give_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"^Cannot get dinov2-small's weights.*model.safetensors.*--weights.$"):
        load_features("dinov2-small")


def test_only_the_published_weights_keep_the_networks_name_whichever_file_holds_them(served, cache, tmp_path, caplog):
    file, published = served
    published = dataclasses.replace(published, fingerprint=fingerprint({"kernel": np.ones((2, 3), np.float32)}))

    def name(value):
        (tmp_path / "mine.pth").write_bytes(torch_files.encode({"kernel": np.full((2, 3), value)}, "archive"))
        return read_named_weights("tiny", published, SHAPES, tmp_path / "mine.pth").name

    with caplog.at_level(logging.WARNING):
        assert {read_named_weights("tiny", published, SHAPES, local).name for local in (file, file.parent)} == {"tiny"}
        assert name(1) == "tiny" and not caplog.messages
        assert re.fullmatch("tiny-[0-9a-f]{8}", name(2)) and name(2) == name(2) != name(3)
    assert f"by the name {name(2)}" in caplog.text and not cache.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "Cannot read"),
        (b"<html>Please log in</html>", "Cannot read"),
        (CONTENT[:-3], "Cannot read"),
        (safetensors.numpy.save({"other": np.ones(1)}), "it has no kernel"),
        (safetensors.numpy.save({"kernel": np.ones((3, 2))}), r"shape \(3, 2\), not \(2, 3\)"),
        (safetensors.numpy.save({"kernel": np.full((2, 3), np.nan)}), "not finite"),
    ],
    ids=["missing", "empty", "a web page", "cut short", "another network", "another shape", "nan"],
)
def test_a_bad_local_file_is_refused_and_nothing_is_fetched_in_its_place(served, tmp_path, content, cause):
    file = tmp_path / "mine.pth"
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(InputError, match=cause) as caught:
        read_weights("tiny", served[1], SHAPES, file)
    assert str(file) in str(caught.value) and "--weights" in str(caught.value)


def test_an_unknown_network_is_refused():
    with pytest.raises(InputError, match=f"Use one of {', '.join(get_args(Features))}"):
        load_features("alexnet")


@pytest.mark.slow
def test_a_copy_of_the_published_file_is_the_same_network_and_no_other(dinov2):
    file = vit.SMALL.published.fetch()
    assert load_features("dinov2-small", file).fingerprint == dinov2.fingerprint
    with pytest.raises(InputError, match="does not hold inception's weights"):
        load_features("inception", file)
