"""Everything that may be given as a network, and what is said of anything else."""

import hashlib
import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest

from stylegan.checkpoint import Checkpointer, StorageError, read_checkpoint
from stylegan.cli import main
from stylegan.errors import InputError
from stylegan.interop import read_network, sources
from tests.interop.samples import (
    CHECKPOINT,
    EMA,
    HERE,
    NVIDIA,
    ORBAX,
    RUN,
    SAFETENSORS,
    assert_identical,
    flipped,
    serving,
)

KINDS = {
    CHECKPOINT: "checkpoint",
    SAFETENSORS: "safetensors export",
    NVIDIA: "NVIDIA pickle",
    ORBAX: "Orbax export",
}
each_file = pytest.mark.parametrize("path", [CHECKPOINT, SAFETENSORS, NVIDIA], ids=KINDS.get)
each_kind = pytest.mark.parametrize("path", KINDS, ids=KINDS.get)


def test_a_run_is_read_as_its_checkpoint_is():
    for source in (RUN, CHECKPOINT, f"{RUN}:7"):
        assert_identical(read_network(source), read_checkpoint(RUN))


def test_damage_outside_the_ema_is_not_read(tmp_path):
    content, weight = CHECKPOINT.read_bytes(), read_checkpoint(RUN)["state_D"]["params"]["b4"]["fc"]["weight"]
    (tmp_path / "changed").write_bytes(flipped(content, content.index(weight.tobytes())))
    assert_identical(read_network(tmp_path / "changed", only=EMA), read_checkpoint(RUN, only=EMA))
    with pytest.raises(InputError, match="state_D/params/b4/fc/weight fails"):
        read_network(tmp_path / "changed")


@each_file
def test_the_content_decides_and_not_the_ending(path, tmp_path):
    for name in ("a.pkl", "a.safetensors", "a"):
        assert_identical(read_network(shutil.copy(path, tmp_path / name)), read_network(path))


@each_kind
def test_only_takes_paths_and_passes_over_what_is_lacking(path):
    whole = read_network(path, only=EMA)
    found = read_network(path, only=["params_ema_G/mapping/fc0", "noise_const/1", "no_such_entry", "w_avg/below"])
    noise = [each if layer == 1 else None for layer, each in enumerate(whole["noise_const"])]
    assert_identical(
        found, {"params_ema_G": {"mapping": {"fc0": whole["params_ema_G"]["mapping"]["fc0"]}}, "noise_const": noise}
    )
    assert read_network(path, only=["no_such_entry"]) == {}
    assert ("state_D" in read_network(path, only=["state_D/params/b8"])) == (path != SAFETENSORS)


@pytest.mark.parametrize(("name", "width"), [("demo-flowers", 64), ("demo-flowers-256", 256)])
def test_the_flowers_come_with_the_package_in_colour_and_in_under_3_mb(name, width):
    architecture = read_network(name)["architecture"]
    assert (architecture["width"], architecture["channels"]) == (width, 3)
    assert (sources.bundled("checkpoint") / f"{name}.safetensors").stat().st_size < 3e6


def test_demo_is_the_bundled_network_unless_a_path_has_that_name(tmp_path, monkeypatch):
    (tmp_path / "checkpoint").mkdir()
    shutil.copy(SAFETENSORS, tmp_path / "checkpoint" / "demo.safetensors")
    monkeypatch.setattr(sources, "bundled", lambda folder: tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    assert_identical(read_network("demo"), read_network(SAFETENSORS))
    shutil.copytree(RUN, "demo")
    assert "state_D" in read_network("demo")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n", "not a network"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ((HERE / "state_dict_zip.pth").read_bytes(), "it holds weight, bias, running_mean"),
        ((HERE / "state_dict_legacy.pth").read_bytes(), "Name a file that has G_ema, g_ema"),
        ((HERE / "nvidia_rgb32.pixels.npz").read_bytes(), "a zip, such as a data set"),
        (b"\x08\x08\x12\x07pytorch", "an ONNX file, but not one that"),
        (b"\x89HDF\r\n", "an HDF5 file"),
        (pickle.dumps({"weights": [1]}), "it holds weights"),
        (b"\2\0\0\0\0\0\0\0{}", "not one that `stylegan export` wrote"),
        (CHECKPOINT.read_bytes()[:5000], "its end is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_file_is_told_what_it_is(tmp_path, refusal, content, message):
    (tmp_path / "network.pkl").write_bytes(content)
    line = refusal("inspect", tmp_path / "network.pkl")
    assert message in line and "network.pkl" in line


def test_any_other_place_is_told_what_it_is(tmp_path):
    with Checkpointer(tmp_path / "other") as checkpointer:
        checkpointer.save(1, {"weights": 1})
    (tmp_path / "orbax").mkdir()
    (tmp_path / "orbax" / "_CHECKPOINT_METADATA").touch()
    for source, message in {
        "": "name is empty",
        "hf://owner": "no address on the hub",
        tmp_path / "missing": "A network is a run folder",
        tmp_path: "no checkpoint in",
        tmp_path / "other": "not of this trainer",
        tmp_path / "orbax": "Orbax checkpoint without",
    }.items():
        with pytest.raises(InputError, match=message):
            read_network(source)


@each_kind
def test_inspect_shows_every_kind(path, capsys):
    assert main(["inspect", str(path), "--verify", "--json"]) == 0
    shown, saved = json.loads(capsys.readouterr().out), read_network(path, only=EMA)
    assert (shown["kind"], shown["architecture"]) == (KINDS[path], saved["architecture"])
    assert shown["entries"]["w_avg"] == {"arrays": 1, "bytes": saved["w_avg"].nbytes}
    assert (shown["status"] == "verified") == (path != NVIDIA)
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    assert KINDS[path] in text and "z_dim" in text and "None" not in text


class Files(http.server.BaseHTTPRequestHandler):
    """The server's `files` by path, with the headers that the hub adds."""

    def do_HEAD(self):
        body = self.server.files.get(self.path.partition("?")[0])
        self.send_response(404 if body is None else 200)
        if body is None:
            known = "Entry" if self.path.startswith("/owner/one/resolve/main/") else "Revision"
            self.send_header("X-Error-Code", f"{known if '/owner/' in self.path else 'Repo'}NotFound")
        self.send_header("X-Repo-Commit", ("1" if "/main" in self.path else "2") * 40)
        self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.wfile.write(self.do_HEAD()[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path / "cache"))
    with serving(Files) as server:
        server.files, server.fetched, server.cut = {}, [], None
        yield server


@each_file
def test_a_url_is_cached_only_once_it_has_arrived_whole(path, server, tmp_path):
    url, content = f"{server.url}/network?signature=secret", path.read_bytes()
    server.files["/network"], server.cut = content, 1000
    with pytest.raises(StorageError, match="ended after"):
        read_network(url)
    server.files["/network"], server.cut = content[:-10], None
    with pytest.raises(InputError, match="/network is damaged"):
        read_network(url, only=["architecture"])

    server.files["/network"], server.fetched = content, []
    for _ in range(2):
        assert_identical(read_network(url), read_network(path))
    assert len(server.fetched) == 1

    (cached,) = (file for file in tmp_path.glob("cache/downloads/*") if file.suffix != ".lock")
    cached.write_bytes(content[:-10])
    assert_identical(read_network(url), read_network(path))


def test_a_file_that_is_named_in_the_query_stays_named(server):
    server.files["/files"] = b"<html>"
    with pytest.raises(InputError, match=r"/files\?path=models%2Fffhq-256\.pkl is a web page"):
        read_network(f"{server.url}/files?redirect=true&path=models%2Fffhq-256.pkl&signature=secret")


def run_python(script, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=inherited | environment, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_the_hub(server, tmp_path):
    def listing(*names):
        return json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]).encode()

    server.files = {
        "/api/models/owner/one/tree/main": listing("README.md", "old.pkl", "ours.safetensors"),
        "/api/models/owner/two/tree/main": listing("a.pkl", "b.pkl"),
        "/api/models/owner/none/tree/main": listing("README.md"),
        "/owner/one/resolve/main/ours.safetensors": SAFETENSORS.read_bytes(),
        "/owner/one/resolve/v1/folder/theirs.pkl": NVIDIA.read_bytes(),
    }
    expected = {
        "hf://owner/one": "8 px",
        "hf://owner/one/ours.safetensors": "8 px",
        "hf://owner/one/folder/theirs.pkl@v1": "32 px",
        "hf://owner/two": "several networks: a.pkl, b.pkl",
        "hf://owner/none": "has no .safetensors",
        "hf://owner/one/missing.pkl": "no such file",
        "hf://owner/one/ours.safetensors@v9": "no such revision",
        "hf://nobody/one": "no such repository",
        "hf://owner/a b": "no address on the hub",
    }
    script = """if True:
        import sys
        from stylegan import InputError
        from stylegan.interop import read_network
        for name in sys.argv[1:]:
            try:
                print(read_network(name)["architecture"]["width"], "px")
            except InputError as error:
                print(error)
    """
    # The client reads its settings when it is imported.
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    for line, part in zip(run_python(script, *expected, **hub), expected.values(), strict=True):
        assert part in line
    assert sum(path.endswith("ours.safetensors") for path in server.fetched) == 1

    (cached,) = tmp_path.glob("hub/**/snapshots/*/ours.safetensors")
    cached.write_bytes(flipped(cached.read_bytes(), cached.stat().st_size - 1))
    assert run_python(script, "hf://owner/one", **hub) == ["8 px"]


@pytest.mark.slow
def test_reading_starts_no_jax_backend():
    script = """if True:
        import sys, jax
        from stylegan.interop import read_network
        for name in sys.argv[1:]:
            read_network(name)
        jax.config.update("jax_num_cpu_devices", 3)
        print(jax.device_count("cpu"))
    """
    assert run_python(script, *KINDS) == ["3"]


@pytest.mark.parametrize(
    "command",
    [
        "inspect {url}/page",
        "inspect {url}/network",
        "export --network {url}/page --format safetensors --output out",
        "export --network {url}/network --format safetensors --output out",
        "export --network demo --format safetensors --output {url}/out",
    ],
)
def test_the_password_in_an_address_is_never_printed_or_exported(
    server, tmp_path, monkeypatch, capsys, caplog, command
):
    monkeypatch.chdir(tmp_path)
    server.files.update({"/page": b"<html>", "/network": NVIDIA.read_bytes()})
    status = main(command.format(url=server.url.replace("//", "//name:hunter2@")).split())
    written = b"".join(path.read_bytes() for path in tmp_path.glob("out"))
    assert status == (0 if "/network" in command else 2)
    assert "hunter2" not in "".join([*capsys.readouterr(), caplog.text, written.decode("latin1")])
