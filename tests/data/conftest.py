import logging

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with no cache, in this process and in those it starts."""
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my photos [1]").mkdir()
    return tmp_path / "my photos [1]"


@pytest.fixture
def log(caplog):
    """What the user is told."""
    caplog.set_level(logging.INFO, logger="stylegan")
    return caplog
