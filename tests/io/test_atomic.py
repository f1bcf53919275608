import errno
import fcntl
import os
import stat
from pathlib import Path

import pytest

from stylegan.io.atomic import replacing, write_atomically
from stylegan.tracking.history import History

F_FULLFSYNC = 51  # as on macOS


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_a_file_keeps_its_permissions_when_it_is_rewritten(tmp_path, mode):
    (path := tmp_path / "file").write_text("old")
    path.chmod(mode)
    write_atomically(path, b"new")
    with replacing(path, durable=True) as partial:
        partial.write_bytes(path.read_bytes() + b"er")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (mode, "newer")


def test_a_resumed_run_keeps_the_permissions_of_all_its_files(fake_resumable):
    files = list(fake_resumable.files())
    for path in files:
        path.chmod(0o600)
    fake_resumable.train_here({"train.steps": 21})
    kept = {path.name: stat.S_IMODE(path.stat().st_mode) for path in files if path.exists()}
    assert {"config.yaml", "report.html", "reals.png", "metrics.jsonl"} <= kept.keys()
    assert {name for name, mode in kept.items() if mode != 0o600 and not name.endswith(".lock")} == set()


@pytest.mark.parametrize("can_flush_fully", [True, False], ids=["own drive", "network drive"])
def test_on_macos_a_durable_write_flushes_the_drive(tmp_path, monkeypatch, can_flush_fully):
    fully, plainly = [], []

    def control(descriptor, command):
        assert command == F_FULLFSYNC
        if not can_flush_fully:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        fully.append(os.fstat(descriptor).st_ino)

    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda descriptor: plainly.append(os.fstat(descriptor).st_ino))
        with replacing(tmp_path / "file", durable=True) as partial:
            partial.write_text("content")
        (history := History(tmp_path / "metrics.jsonl")).append({"step": 1})
        history.sync()
    expected = [path.stat().st_ino for path in (tmp_path / "file", tmp_path, history.path)]
    assert (fully, plainly) == ((expected, []) if can_flush_fully else ([], expected))


def test_a_rewrite_waits_for_a_reader_where_an_open_file_cannot_be_replaced(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(errno.EACCES, "The file is in use")] * 2

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]
