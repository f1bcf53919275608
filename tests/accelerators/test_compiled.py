"""The programs that XLA makes for an H100 and a T4 have none of the kernels that cuDNN runs badly."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.tiny import REPOSITORY

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path(sys.prefix, "compilers").is_dir(), reason="needs `make compilers`, on Linux"),
]
# Float32 blocks at 4 and 8 px, and above them half-precision ones that are wide and narrow.
MODEL = """
data: {resolution: 128}
model: {z_dim: 32, w_dim: 32, mapping_layers: 1, channel_base: 2048, channel_max: 64}
train: {deterministic: true}
"""
# As in fast's own model, only the largest blocks are narrow.
NARROW_FAST = """
data: {resolution: 32}
model: {z_dim: 32, w_dim: 32, mapping_layers: 1, channel_base: 1024, d_channel_base: 1024, channel_max: 64}
train: {deterministic: true}
"""
PLAIN_CALLS = {"convolution", "matrix product", "elementwise and other", "all"}


def kinds_of_kernel(folder, model, *flags, target="h100"):
    (folder / "model.yaml").write_text(model)
    script = REPOSITORY / "benchmarks" / "compile_for.py"
    command = [sys.executable, script, target, "--config", "model.yaml", "--batch", "4", "--out", "hlo", *flags]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    return set(re.findall(r"^  (\S.*?) +\d+ kernels", printed, re.MULTILINE))


def test_every_convolution_to_second_order_is_a_plain_call_on_the_tensor_cores(tmp_path):
    kinds = kinds_of_kernel(tmp_path, MODEL, "--phases", "PATH_LENGTH", "R1")
    # The exact products are those of ADA's 3×3 matrices, and the means of the losses.
    assert kinds - {"matrix product, no tensor cores"} == PLAIN_CALLS
    assert sorted(path.name for path in (tmp_path / "hlo").iterdir()) == ["PATH_LENGTH.hlo", "R1.hlo"]


# A T4's tensor cores take only float16, and its backbone and smallest blocks stay in float32.
@pytest.mark.parametrize(("target", "also"), [("h100", set()), ("t4", {"convolution, no tensor cores"})])
def test_so_is_every_convolution_of_fast_and_its_backbone(tmp_path, target, also):
    model = yaml.safe_load((REPOSITORY / "configs" / "fast.yaml").read_text())
    for section, values in yaml.safe_load(NARROW_FAST).items():
        model[section] |= values
    kinds = kinds_of_kernel(tmp_path, yaml.safe_dump(model), "--phases", "JOINT", target=target)
    assert kinds - {"matrix product, no tensor cores"} == PLAIN_CALLS | also


def test_the_plain_formulation_shows_the_faults_and_float32_stays_exact(tmp_path):
    model = MODEL.replace("128", "16").replace("deterministic: true", "precision: float32") + "augment: {mode: none}"
    kinds = kinds_of_kernel(tmp_path, model, "--phases", "GENERATOR", "--formulation", "plain")
    assert {"depthwise convolution, no tensor cores", "image-sized window, no tensor cores"} <= kinds
    assert not {"convolution", "matrix product"} & kinds
