"""The commands and the Python examples of the manual's page run as written, on the demo."""

import re
import shlex
from pathlib import Path

import pytest

import stylegan
from stylegan.cli import main
from tests.inference.pixels import distance, psnr, read

PAGE = (Path(__file__).parents[2] / "docs" / "generator.md").read_text(encoding="utf-8")


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_commands():
    for line in "".join(examples("sh")).splitlines():
        # The default features and tuning have tests of their own, and would take most of this test's time.
        line += " --features none" * (" project " in line) + " --num-steps 20 --tune-steps 20" * ("--tune" in line)
        program, *arguments = shlex.split(line, comments=True)
        assert program == "stylegan" and main(arguments) == 0, line
    assert psnr(read("found/proj.png"), read("out/seed0085.png")) >= 25
    assert distance(read("found/proj00.png"), read("found/proj.png")) <= 1
    assert psnr(read("mine/proj.png"), read("out/seed0085.png")) >= 25 and Path("out/boot.png").exists()


@pytest.mark.slow
def test_the_python_examples():
    names = {}
    for example in examples("python"):
        exec(example, names)
    assert names["pixels"].shape == (8, 32, 32, 1) and names["between"].shape == (1, 32, 32, 1)
    assert names["sweep"].shape == (3, 32, 32, 1) and distance(*names["pair"]) > 100
    assert distance(stylegan.load("blend.safetensors").images([1]), names["generator"].images([1])) == 0
    assert names["slope"].shape == (1, 8, 64) and names["slope"].any()
