"""An export holds what its checkpoint held, shows damage, and costs nobody a file."""

import errno
import json
import re
import shutil
import subprocess
import sys

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import stylegan
from stylegan.checkpoint import Checkpointer, DamagedCheckpointError, NewerFormatError, read_checkpoint
from stylegan.cli import main
from stylegan.errors import InputError
from stylegan.interop import export_network, manifest, orbax_export, read_network
from stylegan.interop.summary import summarize
from stylegan.io import trees
from tests.interop.samples import EMA, FLAXMODELS, HERE, NVIDIA, ORBAX, RUN, SAFETENSORS, assert_identical, flipped
from tests.tiny import environment


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def save_with(folder, **entries):
    """The format-1 run's generator, with other entries."""
    with Checkpointer(folder) as checkpointer:
        return checkpointer.save(9, read_checkpoint(RUN, only=EMA) | entries, required=True)


def test_the_first_version_of_each_format_still_opens():
    assert_identical(read_network(SAFETENSORS, only=["step", *EMA]), read_checkpoint(RUN, only=["step", *EMA]))
    assert_identical(read_network(ORBAX), read_checkpoint(RUN))
    assert [summarize(str(path), verify=True)["status"] for path in (SAFETENSORS, ORBAX)] == ["verified"] * 2


@pytest.mark.slow
def test_an_export_gives_the_pixels_of_its_checkpoint():
    expected = stylegan.load(RUN).images(range(4), trunc=0.7)
    for path in (SAFETENSORS, ORBAX):
        np.testing.assert_array_equal(stylegan.load(path).images(range(4), trunc=0.7), expected)


@pytest.mark.parametrize("source", [RUN, NVIDIA, FLAXMODELS, ORBAX, SAFETENSORS], ids=lambda path: path.name)
def test_any_network_becomes_a_stock_safetensors_file(source, tmp_path):
    output = tmp_path / "new folder" / "generator"
    assert main(["export", "--network", str(source), "--format", "safetensors", "--output", str(output)]) == 0
    expected = read_network(source, only=EMA)
    assert_identical(read_network(output, only=EMA), expected)
    arrays = {path: leaf for path, leaf in trees.leaves(expected) if isinstance(leaf, np.ndarray)}
    assert_identical(dict(sorted(safetensors.numpy.load_file(output).items())), dict(sorted(arrays.items())))
    with safetensors.safe_open(output, "numpy") as file:
        assert json.loads(file.metadata()["stylegan2-flax"])["architecture"] == expected["architecture"]


def test_half_stores_float16_and_reads_as_float32(tmp_path):
    output = tmp_path / "half.safetensors"
    assert main(["export", "--network", str(RUN), "--format", "safetensors", "--output", str(output), "--half"]) == 0
    assert {tensor.dtype for tensor in safetensors.numpy.load_file(output).values()} == {np.dtype("float16")}

    def rounded(leaf):
        return leaf.astype("float16").astype("float32") if isinstance(leaf, np.ndarray) else leaf

    assert_identical(read_network(output, only=EMA), trees.map_leaves(rounded, read_network(RUN, only=EMA)))


@pytest.mark.parametrize("format", ["safetensors", "orbax", "onnx", "hub"])
def test_half_is_refused_where_it_would_lose_weights_or_do_nothing(format, tmp_path, capsys):
    source = save_with(tmp_path / "run", w_avg=read_checkpoint(RUN, only=EMA)["w_avg"] + 1e5)
    output = tmp_path / "out"
    assert main(["export", "--network", str(source), "--format", format, "--output", str(output), "--half"]) == 2
    assert ("too large for float16" if format == "safetensors" else "only for") in capsys.readouterr().err
    assert not output.exists()


def test_safetensors_has_the_config_but_no_path_or_account(tmp_path):
    config = {
        "run_dir": "/home/ada/run",
        "data": {"path": "/home/ada/images", "mirror": True},
        "train": {"lr": 0.002},
        "checkpoint": {"dir": "s3://ada/run"},
        "added_later": {"weights": "/home/ada/weights"},
    }
    output = export_network(save_with(tmp_path / "ada", config=config), "safetensors", tmp_path / "out")
    assert read_network(output)["config"] == {"data": {"mirror": True}, "train": {"lr": 0.002}}
    assert b"/ada" not in output.read_bytes()


@pytest.mark.slow
def test_orbax_keeps_whatever_a_checkpoint_can_hold(tmp_path):
    source = save_with(
        tmp_path / "run",
        augment={"p": np.float32(0.25), "signs/sum": np.arange(3, dtype=np.int64), "on": np.array([True, False])},
        evaluation={"best": float("inf"), "history": [(1, 2.5), (2, None)], "names": {"fid"}, "empty": {}},
        mixed=({1: np.ones(2, ml_dtypes.bfloat16), "text": "a"}, (), [np.zeros((0, 3)), np.array(["é", "bc"])], {}),
        key=jax.random.key(3),
    )
    output = tmp_path / "my export [1]"
    assert main(["export", "--network", source, "--format", "orbax", "--output", str(output)]) == 0
    assert_identical(read_network(output), read_checkpoint(source))
    only = ["step", "mixed/2/1", "augment/p"]
    assert_identical(read_network(output, only=only), read_checkpoint(source, only=only))
    assert not any(str(tmp_path).encode() in content for content in contents(output).values() if content)


@pytest.mark.slow
def test_stock_orbax_restores_each_item(tmp_path):
    import orbax.checkpoint as ocp

    output, saved = export_network(RUN, "orbax", tmp_path / "export"), read_checkpoint(RUN)
    assert_identical(read_network(output), saved)
    with ocp.StandardCheckpointer() as checkpointer:
        ema = checkpointer.restore(output / "ema_state")
    jax.tree.map(np.testing.assert_array_equal, ema, {name: saved[name] for name in EMA[2:]})

    items = {item: ocp.args.StandardRestore() for item in ("state", "rng_state")}
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        restored = checkpointer.restore(output, ocp.args.Composite(**items))
    assert restored["rng_state"] == {"seed": 0, "step": 7, "images_seen": 56}
    for name in ("state_G", "state_D", "pl_mean", "z_latent_anchors"):
        for actual, expected in zip(*map(jax.tree.leaves, (restored["state"][name], saved[name])), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.slow
def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    shutil.copytree(ORBAX, tmp_path / "faces-orbax")
    monkeypatch.chdir(tmp_path)
    names, page = {}, (HERE.parents[1] / "docs" / "networks.md").read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    np.testing.assert_array_equal(names["ema"]["w_avg"], names["network"]["w_avg"])


def test_the_ema_is_read_without_the_rest(tmp_path):
    shutil.copytree(ORBAX, tmp_path / "export", ignore=shutil.ignore_patterns("state", "rng_state"))
    assert_identical(read_network(tmp_path / "export", only=EMA), read_checkpoint(RUN, only=EMA))
    with pytest.raises(DamagedCheckpointError):
        read_network(tmp_path / "export")


def test_a_changed_or_missing_byte_in_safetensors_is_found(tmp_path):
    content, path = SAFETENSORS.read_bytes(), tmp_path / "changed"
    positions = [*range(9), *range(9, len(content), 211), len(content) - 1]
    for damaged in [flipped(content, position) for position in positions] + [content[:-1], content[:100]]:
        path.write_bytes(damaged)
        with pytest.raises(InputError):
            read_network(path)


def test_a_changed_byte_in_any_file_of_orbax_is_found(tmp_path):
    folder = shutil.copytree(ORBAX, tmp_path / "export")
    for path, content in contents(folder).items():
        if content:
            path.write_bytes(flipped(content, len(content) // 2))
            with pytest.raises(DamagedCheckpointError):
                summarize(str(folder), verify=True)
            path.write_bytes(content)


def test_a_changed_weight_that_orbax_would_load_is_found(tmp_path):
    import tensorstore

    folder = shutil.copytree(ORBAX, tmp_path / "export")
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/ema_state/"}, "path": "w_avg/"}
    tensorstore.open({"driver": "zarr", "kvstore": store}).result()[0].write(5).result()
    with pytest.raises(DamagedCheckpointError, match="w_avg fails its checksum"):
        read_network(folder, only=EMA)


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT_VERSION", 2)
        export_network(RUN, "safetensors", tmp_path / "later")
    with pytest.raises(NewerFormatError, match="export format 2"):
        read_network(tmp_path / "later")


@pytest.mark.parametrize("format", ["safetensors", "orbax", "nvidia"])
@pytest.mark.parametrize("output", [".", "run", "run/checkpoints/ckpt_7.pickle", "notes/below", "theirs", "annotated"])
def test_nothing_but_an_export_is_replaced(tmp_path, refusal, format, output):
    shutil.copytree(RUN, tmp_path / "run")
    (tmp_path / "notes").write_text("mine")
    safetensors.numpy.save_file({"weight": np.ones(2)}, tmp_path / "theirs")
    (tmp_path / "annotated" / "state").mkdir(parents=True)
    shutil.copy(ORBAX / orbax_export.MANIFEST_FILE, tmp_path / "annotated")
    (tmp_path / "annotated" / "state" / "notes").write_text("mine")
    before = contents(tmp_path)
    assert str(tmp_path) in refusal(
        "export", "--network", SAFETENSORS, "--format", format, "--output", tmp_path / output
    )
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("format", "earlier"), [("safetensors", SAFETENSORS), pytest.param("orbax", ORBAX, marks=pytest.mark.slow)]
)
def test_an_earlier_export_is_replaced_only_by_a_whole_one(tmp_path, monkeypatch, refusal, format, earlier):
    output = tmp_path / "export"
    (shutil.copytree if earlier.is_dir() else shutil.copy)(earlier, output)
    before = contents(tmp_path)

    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        assert "No space left" in refusal("export", "--network", NVIDIA, "--format", format, "--output", output)
    assert contents(tmp_path) == before

    export_network(NVIDIA, format, output)
    assert_identical(read_network(output, only=EMA), read_network(NVIDIA, only=EMA))
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.slow
def test_orbax_on_a_disk_that_fills_says_so_and_leaves_nothing(tmp_path):
    limited = ["sh", "-c", 'ulimit -f 50 && exec "$@"', "sh", sys.executable, "-B", "-m", "stylegan"]
    command = [*limited, "export", "--network", "demo", "--format", "orbax", "--output", tmp_path / "out"]
    done = subprocess.run(command, env=environment(1), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"Error: Cannot write {tmp_path / 'out'}: File too large.\n")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("network", "output", "message"),
    [("missing", "new/out", "no checkpoint at"), (RUN, "s3://bucket/out", "to a disk")],
)
def test_a_bad_source_or_place_writes_nothing(tmp_path, monkeypatch, refusal, network, output, message):
    monkeypatch.chdir(tmp_path)
    for format in ("safetensors", "orbax"):
        assert message in refusal("export", "--network", network, "--format", format, "--output", output)
    assert contents(tmp_path) == {}
