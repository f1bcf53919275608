"""Styles and directions open in the shapes in which other tools write them, and a shared PNG gives nothing away."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import stylegan
from stylegan.cli import main
from stylegan.cli.sampling import parse_edits
from stylegan.inference.steering import Steering
from stylegan.inference.style_files import read_projected
from stylegan.interop import torch_files
from tests.inference.pixels import distance, read

ROWS = np.random.RandomState(0).randn(12, 8).astype(np.float32)
WRITERS = {
    "a.npy": np.save,
    "dlatents.npz": lambda name, array: np.savez(name, dlatents=array),
    "unnamed.npz": np.savez_compressed,
    "half.npz": lambda name, array: np.savez(name, codes=array.astype(np.float16)),
    "a.pt": lambda name, array: Path(name).write_bytes(torch_files.encode({"latent": array, "steps": 5}, "a")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_styles_open_in_each_shape(name):
    for stored, meant in [
        (ROWS.reshape(3, 4, 8), ROWS.reshape(3, 4, 8)),
        (ROWS[:4], ROWS[None, :4]),
        (ROWS[:3], ROWS[:3, None].repeat(4, axis=1)),
        (ROWS[:4, None], ROWS[:4, None].repeat(4, axis=1)),
        (ROWS[0], np.tile(ROWS[0], (1, 4, 1))),
    ]:
        WRITERS[name](name, stored)
        np.testing.assert_allclose(read_projected(name, 4, 8), meant, rtol=1e-3)


def test_of_several_arrays_only_w_is_taken():
    np.savez("a.npz", z=ROWS[:1], w=ROWS[1:2])
    np.testing.assert_array_equal(read_projected("a.npz", 4, 8)[0, 3], ROWS[1])
    np.savez("b.npz", first=ROWS[:1], second=ROWS[1:2])
    with pytest.raises(stylegan.InputError, match="holds first, second, but no array named w"):
        read_projected("b.npz", 4, 8)


@pytest.mark.parametrize("name", WRITERS)
def test_a_direction_means_the_same_in_each_shape(trained, name):
    generator, w = trained.generator, trained.generator.w([1])
    for shape in [(8,), (1, 8), (1, 1, 8), (4, 8), (1, 4, 8)]:
        WRITERS[name](name, direction := np.broadcast_to(3 * ROWS[0], shape).copy())
        for given in (direction, name):
            np.testing.assert_allclose(generator.edit(w, given, 2), generator.edit(w, ROWS[0], 2), atol=2e-3)


def test_a_direction_with_a_row_for_each_style_moves_each_by_its_row(trained):
    generator, w = trained.generator, trained.generator.w([1])
    move = generator.edit(w, np.outer([1, 0, -0.5, 0], ROWS[0]), 2) - w
    whole = generator.edit(w, ROWS[0], 2) - w
    np.testing.assert_allclose(move, whole * np.array([[1], [0], [-0.5], [0]]), atol=1e-5)


def test_a_file_among_the_edits_may_have_commas_and_colons():
    assert parse_edits("--edit", r"0:1.5, C:\a,b\x.npz:-2,3:.5") == [(0, 1.5), (r"C:\a,b\x.npz", -2), (3, 0.5)]


def test_a_sweep_goes_from_one_end_of_a_direction_to_the_other(trained):
    np.savez("warm.npz", direction=ROWS[0])
    flags = "--seeds", 5, "--edit", "1:1", "--sweep", "warm.npz:2", "--w-frames", 2, "--frames", "f"
    assert trained.run("interpolate", *flags) == 0
    generator = trained.generator
    expected = generator.synthesise(generator.edit(generator.edit(generator.w([5]), 1, 1), ROWS[0], [-2, 0, 2, 0]))
    assert distance([read(file) for file in sorted(Path("f").iterdir())], expected) <= 1


def test_generate_takes_a_direction_s_file_beside_a_principal_direction(trained):
    np.savez("warm.npz", direction=ROWS[0])
    assert trained.run("generate", "--seeds", 5, "--edit", "warm.npz:1.5,2:-1") == 0
    generator = trained.generator
    w = generator.edit(generator.edit(generator.w([5]), ROWS[0], 1.5), 2, -1)
    assert distance(read("out/seed0005.png"), generator.synthesise(w)[0]) <= 1


def test_a_png_names_its_files_without_their_folders(trained, tmp_path):
    shutil.copytree(trained.path, "clients/run")
    np.savez("clients/warm.npz", direction=ROWS[0])
    flags = "--seeds", "1,2", "--edit", f"{tmp_path}/clients/warm.npz:1", "--w-frames", "1", "--frames", "f"
    assert main(["interpolate", "--network", f"{tmp_path}/clients/run/", *flags]) == 0
    with Image.open("f/frame00000.png") as image:
        assert image.text == {"network": "run", "step": "7", "edit": "warm.npz:1.0", "keyframes": "1,2"}


@pytest.mark.parametrize(
    ("network", "name"),
    [
        ("https://ann:secret@127.0.0.1/private/a.pkl?signature=secret/b#secret", "a.pkl"),
        ("http://ann:secret@127.0.0.1", "127.0.0.1"),
        ("s3://bucket/clients/run:best", "run:best"),
        ("~/runs/faces:1500", "faces:1500"),
        ("demo", "demo"),
    ],
)
def test_a_png_holds_no_folder_and_no_credential(trained, network, name):
    assert Steering().record(trained.generator, network)["network"] == name
