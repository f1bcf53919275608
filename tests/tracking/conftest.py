import os

import pytest

from tests.tracking.runs import Run


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "my run [1]")


@pytest.fixture(autouse=True)
def nobody_is_logged_in(tmp_path, monkeypatch):
    """wandb sees an empty home, and reports no errors to its makers."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.chdir(tmp_path)
