"""Wherever a user may point: run folders, files and URLs, and `stylegan inspect` on them."""

import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pytest

from stylegan.checkpoint import Checkpointer, DamagedCheckpointError, StorageError, read_checkpoint
from stylegan.cli.inspect import inspect
from stylegan.errors import InputError, StyleGANError


def test_a_run_folder_its_checkpoints_folder_and_a_file(tmp_path, fill, monkeypatch):
    older, _ = fill(tmp_path / "run" / "checkpoints", 1, 2)
    (tmp_path / "run" / "config.yaml").write_text("checkpoint: {dir: null}")
    monkeypatch.setenv("HOME", str(tmp_path))
    sources = [tmp_path / "run", "~/run/checkpoints", older, "~/run/checkpoints/ckpt_1.pickle"]
    assert [read_checkpoint(source)["step"] for source in sources] == [2, 2, 1, 1]


def test_a_step_or_a_name_after_a_colon(tmp_path, fill):
    fill(tmp_path / "run" / "checkpoints", 0, 1)
    with Checkpointer(tmp_path / "run" / "checkpoints", keep=None) as checkpointer:
        checkpointer.save(2, {}, name="best")
        checkpointer.save(3, {})
    run = tmp_path / "run"
    assert [read_checkpoint(f"{run}{pin}")["step"] for pin in ("", ":0", ":1", ":best", "/:best")] == [3, 0, 1, 2, 2]
    with pytest.raises(InputError, match=r"no checkpoint called worst\. It has 3, best, 1, 0"):
        read_checkpoint(f"{run}:worst")
    with pytest.raises(InputError, match="no checkpoint of step 9"):
        read_checkpoint(f"{run}:9")

    fill(tmp_path / "run:best", 40)
    assert read_checkpoint(f"{run}:best")["step"] == 40


def test_a_run_whose_config_names_another_place(tmp_path, fill):
    fill(tmp_path / "elsewhere", 3)
    (tmp_path / "config.yaml").write_text(json.dumps({"checkpoint": {"dir": str(tmp_path / "elsewhere")}}))
    assert read_checkpoint(tmp_path)["step"] == 3


def test_a_folder_with_another_prefix(tmp_path, fill):
    fill(tmp_path, 3, prefix="my_model")
    assert read_checkpoint(tmp_path)["step"] == 3
    fill(tmp_path, 4, prefix="yours")
    with pytest.raises(InputError, match="my_model and yours"):
        read_checkpoint(tmp_path)


@pytest.mark.parametrize("source", [".", "missing", "missing/ckpt_1.pickle"])
def test_a_place_with_no_checkpoint_is_named(tmp_path, source):
    for command in (read_checkpoint, inspect):
        with pytest.raises(InputError, match="There is no checkpoint"):
            command(str(tmp_path / source))
    assert list(tmp_path.iterdir()) == []


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Not a directory"):
        Checkpointer(tmp_path / "file").peek()


@pytest.fixture
def server(tmp_path, fill, monkeypatch):
    """A web server on loopback with a checkpoint of step 4 at its `url`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.failures.pop() if server.failures else server.status)
            self.send_header("Content-Length", str(server.promised_size or len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = Path(fill(tmp_path / "served", 4)[0]).read_bytes()
        server.requests, server.status, server.promised_size, server.failures = 0, 200, None, []
        server.url = f"http://127.0.0.1:{server.server_port}/model.pickle?signature=secret"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def downloads(cache):
    return [path for path in cache.glob("downloads/*") if path.suffix != ".lock"]


def test_a_url_is_downloaded_once(tmp_path, server):
    assert read_checkpoint(server.url, only=["step"]) == {"step": 4}
    assert (Checkpointer(tmp_path / "new").restore(server.url).extras["weights"] == 4).all()
    assert server.requests == 1


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ({"body": b"half", "promised_size": 8}, StorageError, "ended after 4 of 8 bytes"),
        ({"body": b"<html>Please sign in</html>"}, DamagedCheckpointError, "not a checkpoint"),
        ({"status": 404}, InputError, "404"),
        ({"status": 503}, StorageError, "503"),
    ],
)
def test_a_broken_download_is_not_cached(server, cache, fault, error, message):
    healthy = {name: getattr(server, name) for name in fault}
    vars(server).update(fault)
    with pytest.raises(error, match=message) as raised:
        read_checkpoint(server.url)
    assert "secret" not in str(raised.value)
    assert downloads(cache) == []

    vars(server).update(healthy)
    assert read_checkpoint(server.url)["step"] == 4


def test_a_busy_server_is_tried_again_and_is_never_bad_input(server):
    server.failures = [503] * 4
    with pytest.raises(StorageError, match="503") as raised:
        read_checkpoint(server.url)
    server.failures = [429, 502]
    assert (read_checkpoint(server.url)["step"], server.requests, raised.value.exit_status) == (4, 7, 75)


def test_a_cached_copy_that_has_spoilt_is_fetched_again(server, cache, flip):
    read_checkpoint(server.url)
    flip(*downloads(cache))
    assert (read_checkpoint(server.url)["weights"] == 4).all()


def test_inspect_lists_a_run_and_verifies_on_request(tmp_path, fill, flip, capsys):
    _, newest = fill(tmp_path / "checkpoints", 1, 2)
    size = f"{Path(newest).stat().st_size / 1000:.1f}"
    inspect(str(tmp_path), verify=True)
    assert [line.split() for line in capsys.readouterr().out.splitlines()[2:]] == [
        ["ckpt_2.pickle", "2", size, "kB", "verified"],
        ["ckpt_1.pickle", "1", size, "kB", "verified"],
    ]

    flip(newest)
    inspect(str(tmp_path))
    assert "damaged" not in capsys.readouterr().out
    with pytest.raises(StyleGANError, match=r"Not verified: ckpt_2\.pickle"):
        inspect(str(tmp_path), verify=True, json=True)
    assert [row["status"] for row in json.loads(capsys.readouterr().out)["checkpoints"]] == ["damaged", "verified"]
    with pytest.raises(DamagedCheckpointError):
        inspect(newest, verify=True)

    Checkpointer(tmp_path / "checkpoints").restore()
    inspect(str(tmp_path))
    assert "ckpt_2.pickle.damaged" in capsys.readouterr().out


def test_inspect_shows_one_checkpoint(tmp_path, capsys):
    config = {"train": {"lr": 0.002, "limit": float("inf")}, "scales": np.arange(2)}
    with Checkpointer(tmp_path) as checkpointer:
        path = checkpointer.save(12, {"config": config, "net": [np.ones(500), np.ones(250)]})

    inspect(path, json=True)
    shown = json.loads(capsys.readouterr().out)
    assert (shown["step"], shown["entries"]) == (12, {"net": {"arrays": 2, "bytes": 6000}})
    assert shown["config"] == {"train": {"lr": 0.002, "limit": "inf"}, "scales": [0, 1]}

    inspect(path)
    text = capsys.readouterr().out
    assert all(part in text for part in ("step 12", "6.0 kB", "lr: 0.002"))
