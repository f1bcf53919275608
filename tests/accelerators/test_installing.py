"""Installing works on Colab and on Windows, and an unsupported Python is told what to do."""

import importlib.util
import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.tiny import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def allowed(requirements):
    return {each.name: each.specifier for each in map(Requirement, requirements)}


def test_the_notebook_keeps_the_numpy_that_its_kernel_has_loaded_and_shows_why_pip_failed(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "$@" >&2\nexit 1\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    cells = json.loads((REPOSITORY / "examples" / "colab.ipynb").read_text())["cells"]
    with pytest.raises(RuntimeError) as failure:
        exec(next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert f"pip install drive/stylegan2-flax[cuda] numpy=={np.__version__}" in str(failure.value)


def test_colabs_numpy_is_accepted_but_no_protobuf_that_is_too_old_for_tfds():
    versions = allowed(PROJECT["dependencies"])
    assert "2.1.3" in versions["numpy"] and "5.29.6" not in versions["protobuf"]
    # pip would choose this JAX, as the newest that accepts that NumPy, but its compiler crashes.
    assert "0.11.2" not in versions["jax"]


def test_the_cuda_extra_installs_nothing_on_windows_and_a_cudnn_that_serves_a_v100_on_linux():
    extra = PROJECT["optional-dependencies"]["cuda"]
    for platform in ("linux", "win32"):
        assert {Requirement(each).marker.evaluate({"sys_platform": platform}) for each in extra} == {
            platform == "linux"
        }
    pins = [line.partition(";")[0] for line in (REPOSITORY / "requirements/cuda12.txt").read_text().splitlines()[1:]]
    [pinned], capped = (allowed(each)["nvidia-cudnn-cu12"] for each in (pins, extra))
    assert pinned.version in capped and "9.11" not in capped


@pytest.mark.parametrize("minor", [10, 15])
def test_pip_and_make_refuse_a_python_that_the_dependencies_lack_wheels_for(tmp_path, minor):
    assert f"3.{minor}.0" not in SpecifierSet(PROJECT["requires-python"])
    for name in ("Makefile", "requirements.txt", "pyproject.toml", "requirements"):
        (tmp_path / name).symlink_to(REPOSITORY / name)
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\n[ "$1" = -c ] && exec "{sys.executable}" -c "import sys; sys.version_info = 3, {minor}, 0; $2"\n'
    )
    python.chmod(0o755)
    command = ["make", "setup", "ACCELERATOR=cpu", f"PYTHON={python}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and "Python 3.11 to 3.14 is needed" in result.stderr
