"""The same promises on S3, against moto's server on loopback."""

import time
from pathlib import Path

import numpy as np
import pytest

from stylegan.checkpoint import Checkpointer, StorageError, get_latest_checkpoint, read_checkpoint
from stylegan.cli.inspect import inspect
from stylegan.errors import InputError, StyleGANError
from stylegan.interop import read_network
from stylegan.io.stores import store_at
from tests import s3

THREE_PARTS = {"weights": np.arange(3 * 2**20, dtype=np.float32)}


@pytest.fixture(scope="module")
def server():
    with s3.serving() as application:
        yield application


@pytest.fixture
def bucket(server):
    server.mend()
    return s3.Bucket()


def test_save_rotate_restore_and_read(bucket, fill, capsys):
    assert get_latest_checkpoint(bucket.folder) is None
    fill(bucket.folder, 8, 9, 10, keep=2)
    with Checkpointer(bucket.folder) as checkpointer:
        assert checkpointer.restore().step == 10
        path = checkpointer.save(11, THREE_PARTS, name="best")

    assert bucket.files() == ["ckpt_10.pickle", "ckpt_9.pickle", "ckpt_best.pickle"]
    assert get_latest_checkpoint(bucket.folder) == path
    for source in (path, bucket.folder + "/", bucket.run):
        np.testing.assert_array_equal(read_checkpoint(source)["weights"], THREE_PARTS["weights"])
    inspect(bucket.run, verify=True)
    assert capsys.readouterr().out.count(" verified") == 3


def test_a_local_run_whose_checkpoints_are_in_a_bucket(bucket, fill, tmp_path):
    fill(bucket.folder, 3)
    (tmp_path / "config.yaml").write_text(f"checkpoint:\n  dir: {bucket.folder}\n")
    assert read_checkpoint(tmp_path)["step"] == 3


@pytest.mark.parametrize("remains", [b"", b"junk"])
def test_damage_is_set_aside_and_going_back_destroys_nothing(bucket, fill, remains):
    fill(bucket.folder, 1, 2, 3)
    bucket.client.put_object(Bucket=bucket.name, Key="run [1]/checkpoints/ckpt_3.pickle", Body=remains)
    with Checkpointer(bucket.folder) as checkpointer:
        assert checkpointer.restore().step == 2
        checkpointer.rewind(1)
        assert checkpointer.restore().step == 1
    assert bucket.files() == ["ckpt_1.pickle", "ckpt_3.pickle.damaged", "superseded-1/ckpt_2.pickle"]


def test_an_upload_that_fails_midway_shows_nothing(server, bucket, fill):
    fill(bucket.folder, 1)
    server.refuses = lambda query: "partNumber=2" in query
    with Checkpointer(bucket.folder, keep=1) as checkpointer:
        for step in (1, 2):
            with pytest.raises(StorageError, match="Access Denied"):
                checkpointer.save(step, THREE_PARTS, required=True)
    assert (bucket.files(), bucket.unfinished_uploads()) == (["ckpt_1.pickle"], [])
    assert read_checkpoint(bucket.folder)["weights"].shape == (5000,)


def test_a_writer_killed_in_an_upload_shows_nothing_and_is_swept(server, bucket, fill, python):
    fill(bucket.folder, 1)

    def kill_at_the_second_part(query):
        if "partNumber=2" in query:
            writer.kill()
        return "partNumber=2" in query

    server.refuses = kill_at_the_second_part
    writer = python(
        """
        import sys, numpy as np
        from stylegan.checkpoint import Checkpointer
        Checkpointer(sys.argv[1], keep=1).save(2, {"weights": np.ones(10**7)}, required=True)
        """,
        bucket.folder,
    )
    assert writer.wait(timeout=120) == -9
    assert (bucket.files(), len(bucket.unfinished_uploads())) == ([".ckpt.writer", "ckpt_1.pickle"], 1)
    with Checkpointer(bucket.folder) as checkpointer:
        assert checkpointer.restore().step == 1
    assert bucket.unfinished_uploads() == []


def test_a_store_that_refuses_is_not_taken_for_an_empty_or_damaged_one(server, bucket, fill):
    fill(bucket.folder, 1)
    for refuses in (lambda query: True, lambda query: "list-type" not in query):
        server.refuses = refuses
        with pytest.raises(StorageError):
            Checkpointer(bucket.folder).restore()
    server.refuses = lambda query: False
    assert bucket.files() == ["ckpt_1.pickle"]


def test_the_parts_of_an_upload_are_of_one_size(server, bucket):
    server.part_sizes.clear()
    with Checkpointer(bucket.folder) as checkpointer:
        checkpointer.save(1, {"arrays": [np.ones(size, np.uint8) for size in (4_000_000, 3_000_000, 5_500_000)]})
    assert [sizes[:-1] for sizes in server.part_sizes.values()].count([s3.PART_SIZE] * 2) == 1
    assert read_checkpoint(bucket.folder)["arrays"][2].sum() == 5_500_000


def test_of_two_writers_the_earlier_stops_and_changes_nothing(bucket, caplog):
    caplog.set_level("INFO")
    with Checkpointer(bucket.folder, keep=1) as earlier:
        earlier.save(1, required=True)
        with Checkpointer(bucket.folder, keep=1) as later:
            later.save(2, required=True)
            with pytest.raises(StyleGANError, match=r"Two writers .* process \d+ on .* has taken it over"):
                earlier.save(3, required=True)
        with pytest.raises(StyleGANError, match="Two writers"):
            earlier.save(4, required=True)
    assert bucket.files() == ["ckpt_2.pickle"] and "over from process" in caplog.text


def test_every_call_to_a_frozen_store_ends_and_none_overtakes_it(server, bucket, fill):
    fill(bucket.folder, 1)

    def read(store):
        with store.open("ckpt_1.pickle") as file:
            server.thawed.clear()
            file.read()

    for call in (
        lambda store: store.names(),
        lambda store: store.write("new", [b"bytes"]),
        lambda store: store.move("missing", "moved"),
        lambda store: store.delete("missing"),
        lambda store: store.claim("ckpt").__enter__(),
    ):
        server.thawed.clear()
        with pytest.raises(TimeoutError, match=r"not answered in 0\.05 s"):
            call(store_at(bucket.folder, timeout=0.05))
    server.mend()
    with pytest.raises(TimeoutError):
        read(store := store_at(bucket.folder, timeout=1.5))
    with pytest.raises(TimeoutError):
        store.delete("ckpt_1.pickle")
    server.mend()
    time.sleep(0.3)
    assert bucket.files() == ["ckpt_1.pickle"]


def test_a_missing_bucket_is_found_before_training(bucket):
    with pytest.raises(InputError, match="no bucket s3://no-such-bucket"), Checkpointer("s3://no-such-bucket/run"):
        pass
    for source in ("s3://no-such-bucket", "s3://no-such-bucket/run", "s3://no-such-bucket/run/ckpt_1.pickle"):
        with pytest.raises(InputError, match="no bucket s3://no-such-bucket"):
            read_checkpoint(source)
    with pytest.raises(InputError, match=f"no checkpoint in s3://{bucket.name}"):
        read_checkpoint(f"s3://{bucket.name}")
    with pytest.raises(InputError, match="no checkpoint at s3://"):
        read_checkpoint(f"{bucket.folder}/ckpt_1.pickle")


def test_a_run_whose_bucket_is_gone_gives_the_checkpoints_that_were_fetched(bucket, fill, tmp_path):
    (tmp_path / "config.yaml").write_text("checkpoint: {dir: 's3://no-such-bucket/run'}")
    with pytest.raises(InputError, match="no bucket"):
        read_checkpoint(tmp_path)
    fill(tmp_path / "checkpoints", 3)
    assert read_checkpoint(tmp_path)["step"] == 3


def test_networks_in_a_bucket(bucket):
    tests = Path(__file__).parents[1]
    for key, file in {
        "checkpoints/ckpt_7.pickle": "fixtures/format1/run/checkpoints/ckpt_7.pickle",
        "published/ours": "fixtures/safetensors1/generator.safetensors",
        "published/theirs": "interop/nvidia_rgb32.pkl",
    }.items():
        bucket.client.put_object(Bucket=bucket.name, Key=key, Body=(tests / file).read_bytes())
    for name, length in {"": 8, ":7": 8, "/checkpoints:7": 8, "/published/ours": 8, "/published/theirs": 24}.items():
        assert read_network(f"s3://{bucket.name}{name}", only=["w_avg"])["w_avg"].shape == (length,)


@pytest.mark.parametrize(
    "location", ["s3:/bucket/run", "gs:/bucket/run", "here/s3:/bucket/run", Path("s3://bucket/run")]
)
def test_a_bucket_with_a_slash_missing_does_not_become_a_folder(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (Checkpointer, read_checkpoint, read_network):
        with pytest.raises(InputError, match=r"Write (s3|gs)://bucket/run"):
            use(location)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("location", ["s4://bucket/run", "http://127.0.0.1/run"])
def test_a_place_that_cannot_hold_checkpoints_is_refused(location):
    with pytest.raises(InputError, match=location):
        Checkpointer(location)
