"""A later command finds its compiled programs without tracing them, and never finds one of other code."""

import dataclasses
import functools
import os
import subprocess
import sys
import types

import jax
import numpy as np
import pytest
from flax.training.train_state import TrainState

from stylegan import code_identity, parallel
from stylegan.config.choices import DISCRIMINATORS, LOSSES, OPTIMIZERS, RECIPES
from stylegan.data.cache_limit import trim_cache
from stylegan.gan.optimizers import lazy_adam
from stylegan.gan.state import toward
from stylegan.gan.updates import _descend
from stylegan.locations import cache_dir
from tests.tiny import environment, tiny_step

ROWS = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """Makes this process count as a command, with a package of one file. Gives the functions that it has traced."""
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "step.py").write_text("rate = 1")
    monkeypatch.setattr(code_identity, "__file__", str(tmp_path / "package" / "code_identity.py"))
    monkeypatch.setattr(code_identity, "_at_start", code_identity._installed())
    monkeypatch.setenv("STYLEGAN_CACHE", str(tmp_path))
    functions, pmap = [], jax.pmap

    def watched(function, **options):
        def lower(*arguments):
            functions.append(function)
            return pmap(function, **options).lower(*arguments)

        return types.SimpleNamespace(lower=lower)

    monkeypatch.setattr(jax, "pmap", watched)
    least = jax.config.values[name := "jax_persistent_cache_min_compile_time_secs"]
    jax.config.update(name, 0)
    yield functions
    jax.config.update(name, least)


def move(rate=0.5, rows=ROWS):
    """Runs a newly made program, as a new process would."""
    np.testing.assert_array_equal(
        parallel.on_devices(functools.partial(toward, rate=rate))(0 * rows, rows), rate * rows
    )


def test_a_step_is_traced_once_for_each_optimiser_that_its_state_holds(traced):
    def descend(interval):
        state = TrainState.create(apply_fn=None, params=ROWS[0], tx=lazy_adam(interval)).replace(step=np.int32(0))
        after = parallel.on_devices(_descend, donate=(0,))(
            before := parallel.replicate(state), ROWS, np.float32([1, 1])
        )
        assert after.tx is state.tx and before.params.is_deleted()
        return np.asarray(after.params).tolist()

    assert descend(4) == descend(4) and len(traced) == 1
    assert descend(16) != descend(4) and len(traced) == 2


CHANGES = {
    "setting": lambda *_: move(rate=0.25),
    "shape": lambda *_: move(rows=ROWS[:, :1]),
    "flag": lambda patch, _: patch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"] + " --xla_cpu_ftz=true") or move(),
    "JAX's config": lambda *_: jax.default_matmul_precision("highest")(move)(),
    "source": lambda _, folder: (folder / "package" / "step.py").write_text("rate = 2") and move(),
    "library": lambda patch, folder: (folder / "optax-9.dist-info").mkdir() or patch.syspath_prepend(folder) or move(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_a_program_depends_on_has_it_traced_again(traced, change, monkeypatch, tmp_path):
    move()
    move()
    assert len(traced) == 1
    CHANGES[change](monkeypatch, tmp_path)
    assert len(traced) == 2


def test_a_process_that_outlives_an_edit_leaves_nothing_for_the_new_source(traced, monkeypatch, tmp_path):
    (tmp_path / "package" / "step.py").write_text("rate = 2")
    move()
    monkeypatch.setattr(code_identity, "_at_start", code_identity._installed())
    move()
    assert len(traced) == 2


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[:99] + b"wrong" + whole[104:]])
def test_a_damaged_entry_is_made_again(traced, damage):
    move()
    (entry,) = cache_dir("programs").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    move()
    move()
    assert len(traced) == 2


def test_entries_count_toward_the_limit_of_the_cache(traced, monkeypatch):
    move()
    (entry,) = cache_dir("programs").iterdir()
    os.utime(entry, (0, 0))
    monkeypatch.setenv("STYLEGAN_CACHE_GB", "0")
    trim_cache()
    assert not entry.exists()


def test_code_from_elsewhere_is_traced_every_time(traced):
    for rate in (2, 2, 3):
        assert (parallel.on_devices(lambda x, rate=rate: rate * x)(ROWS) == rate * ROWS).all()
    assert len(traced) == 3 and not cache_dir("programs").exists()


def test_each_part_that_ships_has_an_identity_of_its_own_and_a_users_part_has_none():
    class Loss:
        pass

    parts = {
        id(part := choices[name]): part for choices in (RECIPES, LOSSES, DISCRIMINATORS, OPTIMIZERS) for name in choices
    }
    assert len({repr(code_identity.described(part)) for part in parts.values()}) == len(parts)
    config, _ = tiny_step()
    assert code_identity.described(config) == code_identity.described(tiny_step()[0])
    with pytest.raises(code_identity.UnknownCodeError):
        code_identity.described(dataclasses.replace(config, loss=Loss()))


@pytest.mark.parametrize("imported", ["sys", "stylegan.config.choices", "jax"])
def test_a_script_that_could_have_patched_the_package_does_not_use_the_entries(imported):
    script = f"import {imported}, stylegan.cli as cli; cli.main(); print(cli.code_identity.is_unpatched())"
    result = subprocess.run([sys.executable, "-c", script], env=environment(1), capture_output=True, text=True)
    assert result.stdout.endswith(f"{imported == 'sys'}\n"), result.stderr
