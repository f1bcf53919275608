"""A config means what its author meant, or gets one message that names the cause."""

import subprocess
import sys

import pytest
import yaml

from stylegan import InputError, load_config
from stylegan.cli import main
from stylegan.config import keys
from stylegan.config.derive import check_batch, derive
from stylegan.config.loading import presets, to_yaml
from tests.tiny import REPOSITORY, environment

LEAST = "run_dir: run\ndata: {path: fashion-mnist-2k}\n"
REQUIRED = {"run_dir": "run", "data.path": "images"}


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, overrides=None):
        (tmp_path / "config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(tmp_path / "config.yaml", overrides)

    return write_and_load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_editors_file_is_read(load, monkeypatch, encoding, newline):
    monkeypatch.setenv("HOME", "/home/é")
    text = "run_dir: ~/runs/ü\ndata:\n  path: ~/photos\n  mirror: yes\n  channels: '1'\ntrain:\n  lr: 2e-3\nlog:\n"
    config = load(text.replace("\n", newline).encode(encoding))
    assert (config.run_dir, config.data.path) == ("/home/é/runs/ü", "/home/é/photos")
    assert config.train.lr == 0.002 and config.data.mirror is True and config.data.channels == 1


@pytest.mark.parametrize("name", ["no", "off", "2024", "010", "1.10", "1e3", "2026-01-02", "12:30"])
def test_a_folder_name_stays_as_it_was_typed(load, name):
    config = load(f"run_dir: {name}\ndata: {{path: x}}")
    assert config.run_dir == name
    assert load(to_yaml(config)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "The file is empty"),
        ("# only a comment\n", "The file is empty"),
        ("run_dir=run", "`key: value` lines"),
        ("data: {path: x}", "run_dir is required"),
        ("run_dir: s3://bucket/run\ndata: {path: x}", "set checkpoint.dir"),
        (LEAST + "train: {steps: 1000000000000000000}", "less than or equal to 2000000000"),
        (LEAST + "train: {bacth: 8}", "train.bacth is not a config key. Did you mean train.batch?"),
        (LEAST + "model: {lr: 1}", "Did you mean train.lr?"),
        (LEAST + "lr: 1", "Did you mean train.lr?"),
        (LEAST + "trian: {lr: 1}", "Did you mean train?"),
        (LEAST + "train:\n  lr: 1\n  lr: 2", "lr is set twice, on lines 4 and 5"),
        (LEAST + "train: {lr: 1}\ntrain: {batch: 8}", "train is set twice"),
        (LEAST + "train: {lr: 1}\ntrain.lr: 2", "train.lr is set twice"),
        (LEAST + "train: 5", "train is a section"),
        (LEAST + "train:\n\tlr: 1", "line 4: This is not valid YAML"),
        (LEAST + "train: {batch: 0}", "train.batch is 0, but it should be greater than 0"),
        (LEAST + "train: {batch: true}", "train.batch is 'true', but it should be a valid integer"),
        (LEAST + "train: {lr: nan}", "train.lr is 'nan', but it should be a finite number"),
        (LEAST + "train:\n  lr: 0,002", "train.lr is '0,002', but it should be a valid number"),
        (LEAST + "train: {steps: 5, kimg: 5}", "both set the run's length"),
        (LEAST + "model: {discriminator: skip}", "Use one of: resnet, orig"),
        (LEAST + "augment: {mode: fixed}", "Set augment.p"),
        (LEAST + "augment: {groups: [blit, color]}", "it should be 'blit', 'geometry', 'colour' or 'diffaugment'"),
        (LEAST + "augment: {groups: [blit, diffaugment]}", "Use it alone"),
        (LEAST + "eval: {best: recall}", "Add pr to eval.metrics"),
        (LEAST + "distributed: {processes: 2}", "need a coordinator"),
        (LEAST + "distributed: {coordinator: node1}", "Write a host and a port"),
        (LEAST + "distributed: {coordinator: 'a:1', processes: 2, rank: 2}", "Ranks count from 0"),
        (LEAST + "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("run_dir: run\ndata: {path: x, resolution: 100}", "nearest valid sizes"),
        ("run_dir: é".encode("latin-1"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InputError) as error:
        load(text)
    assert message in str(error.value) and "\n" not in str(error.value)


def test_an_override_of_the_length_replaces_the_files_in_either_unit(load):
    train = load(LEAST + "train: {kimg: 5, batch: 8}", {"train": {"steps": 7}}).train
    assert (train.steps, train.kimg, train.batch) == (7, None, 8)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train.batch 10", "groups of 4 (train.mbstd_group). Use a batch of 8 or 12, or a group of 1, 2, 5 or 10."),
        ("--train.batch 9 --train.mbstd_group 3", "among 2 devices. Use a batch of 6 or 12, or 1, 3 or 9 devices."),
        ("--train.micro_batch 3", "Use 2, 4 or 8."),
        ("--model.channel_base 16", "at least 32"),
        ("--train.bacth=8", "Did you mean train.batch?"),
        ("--dryrun", "Did you mean dry-run?"),
        ("--train.r1-gamma lots", "train.r1_gamma is 'lots'"),
        ("--resume old.pkl", "the same command resumes by itself"),
        ("--adapt.enabled", "Name one in init.source"),
        ("--train.lr", "expected one argument"),
        ("--config quikstart", "Did you mean the preset quickstart?"),
        ("--data.path nowhere", "nowhere"),
        ("--go-back-to 5", "5"),
    ],
)
def test_a_bad_command_exits_2_with_nothing_written(tmp_path, train_command, flags, message):
    status, printed = train_command("--config", "quickstart", *flags.split())
    assert status == 2
    assert message in printed.err.splitlines()[-1] and printed.err.count("Error") == 1
    assert not list(tmp_path.iterdir())


def test_train_py_names_all_that_a_run_needs(tmp_path):
    result = subprocess.run([sys.executable, REPOSITORY / "train.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "run_dir is required" in result.stderr and "data.path is required" in result.stderr


def test_help_explains_every_key_without_importing_jax():
    command = [sys.executable, "-X", "importtime", REPOSITORY / "train.py", "--help"]
    result = subprocess.run(
        command, env=environment(1) | {"COLUMNS": "400"}, capture_output=True, text=True, check=True
    )
    for key, field in keys.KEYS.items():
        assert f"--{key} " in result.stdout and field.description in result.stdout
    assert " jax" not in result.stderr and " pydantic" in result.stderr


def test_the_manual_lists_every_key():
    manual = (REPOSITORY / "docs" / "config.md").read_text()
    assert [key for key in keys.KEYS if f"`{key}`" not in manual] == []


def test_an_unknown_command_gets_the_nearest(capsys):
    assert main(["generat"]) == 2
    assert "Did you mean generate?" in capsys.readouterr().err


def test_a_dry_run_prints_the_config_and_the_parameter_counts(tmp_path, monkeypatch, train_command):
    """Config F at 1024 px has 30.4 million parameters in G and 29.0 million in D (Karras et al. 2020, table 1)."""
    flags = "--config stylegan2 --run_dir run --data.path fashion-mnist-2k --data.resolution 1024 --data.channels 3"
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path / "cache"))
    status, (printed, _) = train_command(*flags.split(), "--data.labels", "false", "--dry-run")
    assert status == 0
    assert yaml.safe_load(printed)["train"]["r1_gamma"] == 10
    assert "Generator: 30,370,060 parameters" in printed and "Discriminator: 29,012,513 parameters" in printed
    assert not list(tmp_path.iterdir())


def test_the_presets_have_the_papers_settings():
    def settings(name):
        config = load_config(name, REQUIRED)
        train, model = config.train, config.model
        return train.batch, train.mbstd_group, model.channel_base, train.lr, train.r1_gamma, train.ema_kimg

    assert " ".join(presets()) == "adapt auto cifar10 fast paper1024 paper256 paper512 quickstart stylegan2"
    assert settings("stylegan2") == (32, 4, 32768, 0.002, 10, 10)
    assert settings("paper256") == (64, 8, 16384, 0.0025, 1, 20)
    assert settings("paper512") == (64, 8, 32768, 0.0025, 0.5, 20)
    assert settings("paper1024") == (32, 4, 32768, 0.002, 2, 10)
    assert settings("cifar10") == (64, 32, 32768, 0.0025, 0.01, 500)


@pytest.mark.parametrize(
    ("resolution", "accelerators", "batch", "gamma", "base", "lr"),
    [(32, 1, 32, 0.0064, 16384, 0.0025), (256, 8, 64, 0.2048, 16384, 0.0025), (1024, 1, 4, 52.4288, 32768, 0.002)],
)
def test_auto_follows_the_resolution_and_the_devices(resolution, accelerators, batch, gamma, base, lr):
    config = derive(load_config("auto", REQUIRED | {"data.resolution": resolution}), accelerators)
    assert (config.train.batch, config.model.channel_base, config.train.lr) == (batch, base, lr)
    assert (config.train.r1_gamma, config.train.ema_kimg) == pytest.approx((gamma, batch * 10 / 32))


@pytest.mark.parametrize("resolution", [8, 192, "640x384", 1024])
@pytest.mark.parametrize("accelerators", [1, 3, 6, 8, 128])
def test_an_automatic_batch_always_divides(resolution, accelerators):
    config = derive(load_config("auto", REQUIRED | {"data.resolution": resolution}), accelerators)
    check_batch(config, accelerators)
    assert accelerators <= config.train.batch <= max(64, accelerators)
