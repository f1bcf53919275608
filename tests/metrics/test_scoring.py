"""A score depends on the weights and the data, and on nothing else: not on the cache, nor on the hosts."""

import json
import logging
import shutil
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from stylegan import runtime
from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.errors import InputError
from stylegan.inference.generator_scorer import _noise
from stylegan.inference.sampler import Sampler
from stylegan.metrics import extraction, fid, kid, precision_recall
from stylegan.metrics.distances import estimate_kid
from stylegan.networks.compute import Compute
from tests.metrics import cheap
from tests.tiny import PATIENCE_SECONDS, environment

pytestmark = pytest.mark.usefixtures("cheap_features")


@pytest.fixture
def score(trained):
    """Scores with a new scorer, as after a restart. Gives the scores and the number of checks."""

    def run(data, **settings):
        checks = []
        return trained.scorer(data, **settings).score(trained.weights, lambda: checks.append(1)), len(checks)

    return run


def test_scores_compare_the_documented_fakes_with_all_reals_unmirrored(trained, data, monkeypatch):
    monkeypatch.setattr(extraction, "_BLOCK", 15)
    dataset, network = open_dataset(DataConfig(path=data)), cheap.load_features("cheap")
    z = np.stack([np.random.RandomState(seed).randn(8) for seed in range(37)])
    labels = dataset.labels(np.random.RandomState(0).randint(22, size=37))
    noise = jax.jit(lambda indices: _noise(trained.sampler.architecture.noise_shapes, indices))(np.arange(37))
    assert all(len(np.unique(maps, axis=0)) == 37 and abs(np.std(maps) - 1) < 0.1 for maps in jax.device_get(noise))
    images = dataset.images(range(22)), trained.sampler(trained.weights, z, labels, noise=jax.device_get(noise))
    reals, fakes = (np.tanh((side.reshape(len(side), -1) / 128 - 1) @ network.params) for side in images)

    scorer = trained.scorer(data, mirror=True)
    assert scorer.names == {name: f"{name}/dinov2-small/37" for name in ("fid", "kid", "precision", "recall")}
    expected = fid(reals, fakes), kid(reals, fakes), *precision_recall(reals, fakes)
    scores = scorer.score(trained.weights)
    assert [scores[name] for name in scorer.names.values()] == pytest.approx(expected, 1e-5)
    assert len(scores) == 8 and scores["kid/dinov2-small/37/error"] == pytest.approx(
        estimate_kid(reals, fakes).error, 1e-4
    )


def test_each_seed_is_another_draw_and_repeats_give_the_mean_of_their_seeds(score, data):
    name = "fid/dinov2-small/37"
    single = [score(data, metrics="fid", seed=seed)[0][name] for seed in (4, 5, 6)]
    assert len(set(single)) == 3
    assert score(data, metrics="fid", seed=4, repeats=3)[0][name] == pytest.approx(np.mean(single))


def test_the_cache_saves_work_and_changes_no_bit_wherever_the_data_lies(score, data, tmp_path):
    cold, cold_checks = score(data)
    warm, warm_checks = score(str(shutil.copytree(data, tmp_path / "moved")))
    assert warm == cold and warm_checks < cold_checks


@pytest.mark.parametrize("change", ["images", "weights"])
def test_other_images_or_feature_weights_are_not_answered_from_the_cache(score, data, tmp_path, change):
    before, cold_checks = score(data, metrics="fid")
    if change == "images":
        cheap.draw_images(tmp_path / "reals", classes=["daisy"], seed=1)
    after, checks = score(data, metrics="fid", weights="1" if change == "weights" else None)
    assert after != before and checks == cold_checks


def test_a_damaged_or_unwritable_cache_costs_only_time(score, data, cache, caplog):
    cold = score(data, metrics="fid")
    (file,) = cache.glob("statistics/*.bin")
    good = file.read_bytes()
    for damaged in (b"", good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]):
        file.write_bytes(damaged)
        assert score(data, metrics="fid") == cold and file.read_bytes() == good
    shutil.rmtree(file.parent)
    file.parent.write_text("in the way")
    assert score(data, metrics="fid") == cold and "Cannot cache" in caplog.text


def test_a_check_that_raises_anywhere_stops_the_work_and_spoils_nothing(trained, score, data, cache):
    expected, checks = score(data)
    scorer = trained.scorer(data)
    shutil.rmtree(cache / "statistics")
    for allowed in (3, 10, checks - 7):  # Among the reals, among the fakes, and at the end of the distances.
        with pytest.raises(ZeroDivisionError):
            countdown = iter(range(allowed, -1, -1))
            scorer.score(trained.weights, lambda countdown=countdown: 1 / next(countdown))
    assert scorer.score(trained.weights) == expected


def test_all_that_is_compiled_can_be_compiled_ahead(trained, data, caplog, monkeypatch):
    monkeypatch.setattr(trained, "sampler", Sampler(trained.sampler.architecture, Compute.for_device()))
    scorer = trained.scorer(data, metrics="fid")
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        runtime.compile_ahead(scorer.programs(trained.weights))
        assert "Compiling" in caplog.text
        caplog.clear()
        scorer.score(trained.weights)
    assert not [message[:80] for message in caplog.messages if "compil" in message.lower()]


def test_too_few_reals_are_found_before_training(trained, tmp_path, cache):
    with pytest.raises(InputError, match="needs 4 images or more, but the data has only 3"):
        trained.scorer(cheap.draw_images(tmp_path / "three", ["daisy", "rose", "rose"]))


HOST = """
import json, os, shutil, sys
import jax

address, rank, data = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
from stylegan import parallel
from stylegan.metrics import set_scorer, extraction
from tests.metrics import cheap

# The hosts' shares of a block need unequal numbers of batches, and one has no share of the reals' last block.
set_scorer.load_features, extraction._BLOCK = cheap.load_features, 21
trained, results = cheap.Trained(), []
scorer = trained.scorer(data, metrics="fid,kid,pr,copies")
for forgetful in (None, None, "0", "1"):
    if forgetful == rank:
        shutil.rmtree(os.environ["STYLEGAN_CACHE"] + "/statistics")
    checks, scorer.set_scorer._reals._statistics = [], None
    scorer.set_scorer._reals._detector = None
    scores = scorer.score(trained.weights, lambda: checks.append(parallel.on_every_host(len(checks))))
    assert all(mine == theirs for mine, theirs in checks)
    results.append([scores, len(checks)])
print(json.dumps(results))
"""


@pytest.mark.slow
def test_two_hosts_get_one_hosts_scores_whichever_of_them_has_the_cache(score, data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, address, str(rank), data],
            env=environment(devices=1) | {"STYLEGAN_CACHE": str(tmp_path / f"host{rank}")},
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    try:
        first, second = (json.loads(host.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()[-1]) for host in hosts)
    finally:
        for host in hosts:
            host.kill()
    cold, warm, *mixed = first
    assert second == first and mixed == [cold, cold]
    assert warm[0] == cold[0] and warm[1] < cold[1]
    assert cold[0] == pytest.approx(score(data, metrics="fid,kid,pr,copies")[0], rel=1e-5)
