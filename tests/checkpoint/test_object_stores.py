"""The same promises on S3, against moto's server on loopback."""

import itertools
import os
import threading

import boto3
import fsspec
import numpy as np
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from stylegan.checkpoint import Checkpointer, StorageError, get_latest_checkpoint, object_store, read_checkpoint
from stylegan.cli.inspect import inspect
from stylegan.errors import InputError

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
    with pytest.raises(StorageError, match="bucket does not exist"), Checkpointer("s3://no-such-bucket/run"):
        pass
    with pytest.raises(InputError, match="no checkpoint at s3://"):
        read_checkpoint(f"{bucket.folder}/ckpt_1.pickle")


@pytest.mark.parametrize("location", ["s4://bucket/run", "http://127.0.0.1/run"])
def test_a_place_that_cannot_hold_checkpoints_is_refused(location):
    with pytest.raises(InputError, match=location):
        Checkpointer(location)
