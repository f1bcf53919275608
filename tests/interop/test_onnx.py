"""An ONNX export draws our pixels, in onnxruntime and in a web page."""

import functools
import http.server
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import stylegan
from stylegan.interop import export_network, read_network
from stylegan.networks.architecture import Architecture
from tests.interop.samples import EMA, HERE, NVIDIA, assert_identical, by_path, onnx_pixels, random_network, serving

# Its clamp is low enough to change the images.
RECTANGULAR = Architecture(24, 16, 4, 3, 5, 7, 2, 64, 6, 1.5, "resnet")


@pytest.fixture
def source(tmp_path):
    return random_network(tmp_path / "run", RECTANGULAR, discriminator=False)


def test_it_draws_our_pixels_for_any_batch(source, path):
    expected = stylegan.load(source).images(range(5), trunc=0.6)
    export_network(source, "onnx", path)
    for count in (1, 5):
        np.testing.assert_allclose(onnx_pixels(path, range(count), 0.6), expected[:count], rtol=0, atol=1)


def test_its_inputs_and_output(source, path):
    def declared(network):
        model = onnx.load_model_from_string(export_network(network, "onnx", path).read_bytes())
        onnx.checker.check_model(model, full_check=True)
        shapes = {each.name: each.type.tensor_type.shape.dim for each in (*model.graph.input, *model.graph.output)}
        return {name: [axis.dim_param or axis.dim_value for axis in shape] for name, shape in shapes.items()}

    assert declared(source) == {"z": ["N", 5], "psi": [1], "labels": ["N", 3], "images": ["N", 16, 24, 4]}
    assert declared(NVIDIA) == {"z": ["N", 16], "psi": [1], "images": ["N", 32, 32, 3]}


def test_export_then_import_gives_the_same_bits(source, path):
    found = read_network(export_network(source, "onnx", path), only=EMA)
    assert_identical(by_path(found), by_path(read_network(source, only=EMA)))


def test_a_file_cut_short_is_called_damaged(path, refusal):
    content = export_network(NVIDIA, "onnx", path).read_bytes()
    for length in (100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert "is damaged" in refusal("inspect", path)


def test_the_missing_extra_is_named(path, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "stylegan2-flax[onnx]" in refusal("export", "--network", NVIDIA, "--format", "onnx", "--output", path)


@pytest.mark.slow
def test_the_web_example(page, shared_cache):
    folder = shutil.copytree(HERE.parents[1] / "examples" / "web", shared_cache / "web", dirs_exist_ok=True)
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    pixels = "[...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
    with serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)) as server:
        for network, label in (("demo", 7), (NVIDIA, None)):
            session = onnxruntime.InferenceSession(export_network(network, "onnx", folder / "generator.onnx"))
            page.goto(server.url)
            page.wait_for_selector("canvas[width]")
            inputs = {"z": np.float32([page.evaluate("[...z]")]), "psi": np.float32([0.5])}
            if label is not None:
                page.get_by_label("Class").fill(str(label))
                inputs["labels"] = np.eye(10, dtype=np.float32)[[label]]
            page.get_by_label("Truncation").fill("0.5")
            (expected,) = np.clip(session.run(None, inputs)[0] * 127.5 + 128, 0, 255).astype(int)
            drawn = np.reshape(page.evaluate(f"drawing.then(() => {pixels})"), (32, 32, 4))
            np.testing.assert_allclose(drawn[..., :3], np.broadcast_to(expected, (32, 32, 3)), rtol=0, atol=1)
            assert (drawn[..., 3] == 255).all()
