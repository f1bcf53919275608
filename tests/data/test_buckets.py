"""Data in a bucket is the same data as on a disk, against moto's server on loopback."""

import itertools
import os

import boto3
import fsspec
import numpy as np
import pytest
import s3fs
from moto.server import ThreadedMotoServer

from stylegan.errors import InputError, StyleGANError
from tests.data.drawing import load, npy, shade, shades, write, write_tar, write_zip

FILES = {"cat/a [1].png": shade(0), "cat/b.png": shade(100), "thé/c.png": shade(200)}
BUCKET_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def client():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy"),
            **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        patch.setattr(fsspec.config, "conf", {})
        s3fs.S3FileSystem.clear_instance_cache()
        yield boto3.client("s3")
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def upload(client):
    bucket = f"images-{next(BUCKET_NUMBERS)}"
    client.create_bucket(Bucket=bucket)

    def put(files):
        for name, content in files.items():
            client.put_object(Bucket=bucket, Key=f"my data [1]/{name}", Body=content)
        return f"s3://{bucket}/my data [1]"

    return put


def test_a_folder_an_archive_and_shards_are_the_same_data_as_on_a_disk(upload, folder, tmp_path):
    on_disk = load(write(folder, FILES)).info
    upload({"a.zip": write_zip(tmp_path / "a.zip", FILES).read_bytes()})
    upload({"shards/0.tar": write_tar(tmp_path / "a.tar", FILES).read_bytes()})
    url = upload({f"files/{name}": content for name, content in FILES.items()} | {"files/": b"", "files2/x.png": b""})
    for name in "files", "files/", "a.zip", "shards", "shards/*.tar":
        assert load(f"{url}/{name}").info == on_disk


def test_a_file_is_fetched_once_and_again_when_it_changes(upload, cache, log):
    for level, fetches in (9, 1), (9, 1), (200, 2):
        url = upload({"a.npy": npy(np.full((1, 8, 8), level, np.uint8))})
        assert shades(load(f"{url}/a.npy")) == [level]
        assert log.text.count("Fetching") == fetches
    assert len(list(cache.rglob("*.npy"))) == 1


def test_a_table_may_be_in_a_bucket(upload, folder):
    url = upload({"t.csv": b"file,label\na [1].png,x\nb.png,y\nc.png,x"})
    assert load(write(folder, FILES), label_table=f"{url}/t.csv").info.class_names == ("x", "y")


def test_a_wrong_place_is_bad_input(upload):
    for url in f"{upload(FILES)}/absent", "s3://absent-bucket/images":
        with pytest.raises(InputError, match=r"There is no (data|bucket)"):
            load(url)


def test_a_failed_read_is_no_bad_input_and_skips_no_image(upload, monkeypatch):
    def lose_connection(*_):
        raise ConnectionError("the connection was lost")

    url = upload(FILES)
    monkeypatch.setattr(s3fs.S3FileSystem(), "cat_file", lose_connection)
    with pytest.raises(StyleGANError, match="the connection was lost") as failure:
        load(url)
    assert not isinstance(failure.value, InputError)
