"""The same promises on S3, against moto's server on loopback."""

import itertools
import os
import threading
from pathlib import Path

import boto3
import fsspec
import numpy as np
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from stylegan.checkpoint import Checkpointer, StorageError, get_latest_checkpoint, read_checkpoint
from stylegan.cli.inspect import inspect
from stylegan.errors import InputError
from stylegan.interop import read_network
from stylegan.io import object_store

PART_SIZE = 5 * 2**20  # The least that S3 allows.
THREE_PARTS = {"weights": np.arange(3 * 2**20, dtype=np.float32)}
BUCKET_NUMBERS = itertools.count()


class Server:
    """moto, behind a hook that may refuse a request."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.refuses = lambda query: False

    def __call__(self, request, respond):
        if not self.refuses(request["QUERY_STRING"]):
            return self.moto(request, respond)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        respond("403 Forbidden", [])
        return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]


@pytest.fixture(scope="module")
def server():
    application = Server()
    listener = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        patch.setattr(fsspec.config, "conf", {})
        patch.setattr(object_store, "WRITE_BLOCK_SIZE", PART_SIZE)
        s3fs.S3FileSystem.clear_instance_cache()
        yield application
        s3fs.S3FileSystem.clear_instance_cache()
    listener.shutdown()


class Bucket:
    def __init__(self):
        self.client, self.name = boto3.client("s3"), f"bucket-{next(BUCKET_NUMBERS)}"
        self.client.create_bucket(Bucket=self.name)
        self.run = f"s3://{self.name}/run [1]"
        self.folder = f"{self.run}/checkpoints"

    def files(self):
        found = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return [item["Key"].removeprefix("run [1]/checkpoints/") for item in found]

    def unfinished_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])


@pytest.fixture
def bucket(server):
    server.refuses = lambda query: False
    return Bucket()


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
    assert (bucket.files(), len(bucket.unfinished_uploads())) == (["ckpt_1.pickle"], 1)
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
