"""S3 on loopback: moto's server, behind a front that can refuse or freeze and that keeps Cloudflare R2's rule."""

import collections
import contextlib
import itertools
import os
import threading
from urllib.parse import parse_qs

import boto3
import fsspec
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from stylegan.io import object_store

PART_SIZE = 5 * 2**20  # The least that S3 allows.
BUCKET_NUMBERS = itertools.count()


class Server:
    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.thawed, self.part_sizes = threading.Event(), collections.defaultdict(list)
        self.mend()

    def mend(self):
        self.refuses, self.refusal = lambda query: False, ("403 Forbidden", "AccessDenied", "Access Denied")
        self.thawed.set()

    def __call__(self, request, respond):
        self.thawed.wait()
        query, size = parse_qs(request["QUERY_STRING"]), int(request.get("CONTENT_LENGTH") or 0)
        refusal = self.refusal if self.refuses(request["QUERY_STRING"]) else None
        if "partNumber" in query:
            self.part_sizes[query["uploadId"][0]].append(int(request.get("HTTP_X_AMZ_DECODED_CONTENT_LENGTH", size)))
        elif "uploadId" in query and request["REQUEST_METHOD"] == "POST":
            *parts, last = self.part_sizes[query["uploadId"][0]]
            if parts and (len(set(parts)) > 1 or last > parts[0]):
                refusal = "400 Bad Request", "InvalidPart", "All non-trailing parts must have the same length."
        if not refusal:
            return self.moto(request, respond)
        request["wsgi.input"].read(size)
        respond(refusal[0], [])
        return [f"<Error><Code>{refusal[1]}</Code><Message>{refusal[2]}</Message></Error>".encode()]


@contextlib.contextmanager
def serving():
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
        patch.setattr(object_store, "BLOCK_SIZE", PART_SIZE)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            yield application
        finally:
            application.mend()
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
