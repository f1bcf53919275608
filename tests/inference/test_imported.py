"""Every command takes a conditional network that NVIDIA's code pickled."""

from pathlib import Path

import pytest
from PIL import Image

from stylegan.cli import main
from tests.inference.pixels import distance, psnr, read

PICKLE = Path(__file__).parents[1] / "interop" / "nvidia_grey16_conditional.pkl"


@pytest.mark.slow
def test_every_command_finds_the_same_image():
    for line in (
        "generate --seeds 85 --class 1",
        "mix --rows 85 --cols 2 --class 1",
        "interpolate --seeds 85,2 --class 1 --w-frames 2 --scale 1 --output a.gif",
        "project --target out/seed0085.png --features none --num-steps 300",
    ):
        assert main([*line.split(), "--network", str(PICKLE)]) == 0
    image = read("out/seed0085.png")
    assert image.shape == (16, 16, 1) and image.std() > 5
    assert distance(read("out/85-85.png"), image) <= 1
    with Image.open("a.gif") as gif:
        assert distance(gif.convert("L"), image[..., 0]) <= 1
    assert psnr(read("out/proj.png"), image) >= 25
