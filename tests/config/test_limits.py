"""A config is read with YAML's merges, in any locale, and never at a cost that a few lines could make endless."""

import subprocess
import sys

import pytest
import yaml

from stylegan import InputError, load_config
from stylegan.config import keys
from tests.data.drawing import shade, write
from tests.tiny import REPOSITORY, environment

LEAST = "run_dir: run\ndata: {path: fashion-mnist-2k}\n"
ALIASES = "seed:\n- &a0 [x, x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "train:\n  a: &a0 {x: 1}\n" + "".join(f"  a{n}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


def load(folder, text):
    (folder / "config.yaml").write_text(LEAST + text, encoding="utf-8")
    return load_config(folder / "config.yaml")


def test_a_merge_is_applied_and_may_be_overridden(tmp_path):
    config = load(tmp_path, "eval: &often {every_steps: 5}\nlog: {<<: *often}\ntrain: {<<: {lr: 1, batch: 8}, lr: 2}")
    assert (config.log.every_steps, config.train.batch, config.train.lr) == (5, 8, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "limit of 10,000 values"),
        (MERGES, "limit of 10,000 values"),
        ("seed: &a [*a]", "limit of 10,000 values"),
        ("seed: " + "[" * 100_000, "limit of 20 levels"),
        ("#" * 1_000_000, "limit of 1,000,000 bytes"),
        ("seed: " + "9" * 5000, "seed is"),
        ("train: {batch: 16000000000}", "less than or equal to 65536"),
        ("model: {mapping_layers: 1000000}", "less than or equal to 256"),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_past_a_limit_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_no_break_space_is_named(tmp_path):
    with pytest.raises(InputError, match="Line 3 has a no-break space"):
        load(tmp_path, "seed:\xa03\ntrain: {lr: 1}")


def test_every_size_and_count_has_a_limit():
    def accepts(key, value):
        try:
            return keys.values_of(keys.build({"run_dir": "run", "data.path": "images", key: value}))[key]
        except InputError:
            return None

    assert [key for key in keys.KEYS if type(accepts(key, 10**12)) is int] == []


@pytest.mark.slow
def test_a_dry_run_works_with_accents_in_an_ascii_locale(tmp_path):
    write(tmp_path, {"config.yaml": "run_dir: été".encode(), "thé/a.png": shade(0)})
    command = [sys.executable, REPOSITORY / "train.py", "--config", "config.yaml", "--data.path", "thé", "--dry-run"]
    env = environment(2) | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True).stdout
    assert yaml.safe_load(printed)["run_dir"] == "été"
