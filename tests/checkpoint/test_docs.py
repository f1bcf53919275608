"""The examples in the manual run as written."""

import re
from pathlib import Path

import numpy as np

from stylegan.checkpoint import Checkpointer

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(example, names)
    return names


def test_the_api_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.testing.assert_allclose(run_examples("checkpoint-api.md")["resumed"].params["w"], [1, 2, 3], atol=0.3)


def test_the_format_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Checkpointer("checkpoints") as checkpointer:
        checkpointer.save(1500, {"pl_mean": np.float32(2)})
    assert run_examples("checkpoint-format.md")["checkpoint"]["pl_mean"] == 2
