"""`gs://` through the real gcsfs client, against a small stand-in for the JSON API on loopback."""

import itertools
import json
import threading
from types import SimpleNamespace
from urllib.parse import unquote

import fsspec
import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from stylegan.io.stores import store_at

OBJECTS = "/storage/v1/b/bucket/o"


def as_json(document, status=200):
    return Response(json.dumps(document), status, mimetype="application/json")


class StandIn:
    """One bucket. As in the real service, a resumable upload becomes an object only when its size is stated."""

    def __init__(self):
        self.objects, self.uploads, self.upload_numbers = {}, {}, itertools.count()

    def __call__(self, environment, respond):
        return self.answer(Request(environment))(environment, respond)

    def answer(self, request):
        path = unquote(request.path).removeprefix("/download").rstrip("/")
        if path.startswith("/upload"):
            return self.upload(request)
        if path == OBJECTS:
            return self.list(request.args.get("prefix", ""))
        name, _, copy = path.removeprefix(f"{OBJECTS}/").partition("/rewriteTo/b/bucket/o/")
        if name not in self.objects:
            return as_json({"error": {"code": 404, "message": "Not Found"}}, 404)
        if copy:
            self.objects[copy] = self.objects[name]
            return as_json({"done": True, "resource": self.describe(copy)})
        if request.method == "DELETE":
            del self.objects[name]
            return Response(status=204)
        if request.args.get("alt") == "media":
            data = self.objects[name]
            return Response(data).make_conditional(request, accept_ranges=True, complete_length=len(data))
        return as_json(self.describe(name))

    def describe(self, name):
        return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": str(len(self.objects[name]))}

    def list(self, prefix):
        below = [name.removeprefix(prefix).partition("/") for name in self.objects if name.startswith(prefix)]
        items = [self.describe(prefix + first) for first, slash, _ in below if not slash]
        folders = {prefix + first + slash for first, slash, _ in below if slash}
        return as_json({"kind": "storage#objects", "items": items, "prefixes": sorted(folders)})

    def upload(self, request):
        number = request.args.get("upload_id")
        if number is None:
            number = str(next(self.upload_numbers))
            self.uploads[number] = request.json["name"], bytearray()
            return Response(headers={"Location": f"{request.base_url}?uploadType=resumable&upload_id={number}"})
        if request.method == "DELETE":
            del self.uploads[number]
            return Response(status=204)
        name, data = self.uploads[number]
        data += request.data
        if "refused" in name:
            return as_json({"error": {"code": 403, "message": "Forbidden"}}, 403)
        if request.headers["Content-Range"].endswith("/*"):
            return Response(status=308, headers={"Range": f"bytes=0-{len(data) - 1}"})
        self.objects[name] = bytes(self.uploads.pop(number)[1])
        return as_json(self.describe(name))


@pytest.fixture
def service():
    stand_in = StandIn()
    listener = make_server("127.0.0.1", 0, stand_in, threaded=True)
    stand_in.endpoint = f"http://127.0.0.1:{listener.port}"
    threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
    yield stand_in
    listener.shutdown()


def test_save_rotate_fall_back_fail_and_rewind(service, run_python):
    service.objects["run/ckpt_9.pickle"] = b"junk"
    output = run_python(
        """
        import fsspec, numpy as np
        from stylegan.checkpoint import Checkpointer, StorageError, read_checkpoint
        from stylegan.errors import InputError
        assert fsspec.config.conf["gs"]["token"] == "anon"
        weights = np.arange(10**7, dtype=np.float32)
        with Checkpointer("gs://bucket/run") as checkpointer:
            for step in (10, 11, 12):
                checkpointer.save(step, {"weights": weights if step == 11 else weights[:5]})
            try:
                checkpointer.save(13, {"weights": weights}, name="refused", required=True)
            except StorageError as error:
                print("Forbidden" in str(error))
            print(checkpointer.restore().step)
            checkpointer.rewind(11)
        print((read_checkpoint("gs://bucket/run")["weights"] == weights).all())
        try:
            read_checkpoint("gs://misspelt/run")
        except InputError as error:
            print("no bucket gs://misspelt" in str(error))
        """,
        FSSPEC_GS=json.dumps({"token": "anon", "endpoint_url": service.endpoint, "project": "test"}),
        STORAGE_EMULATOR_HOST=service.endpoint,
        # With this on, gcsfs asks a gRPC service about the bucket, and not at the endpoint above.
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
        no_proxy="127.0.0.1",
    )
    assert output.split() == ["True", "12", "True", "True"]
    assert sorted(service.objects) == [
        "run/ckpt_11.pickle",
        "run/ckpt_9.pickle.damaged",
        "run/superseded-1/ckpt_12.pickle",
    ]
    assert service.uploads == {}


class ZonalFile:
    """The rules of gcsfs's file for a zonal bucket, whose service speaks only gRPC."""

    def __init__(self):
        self.content, self.closed, self.finalized = b"", False, False

    def write(self, content):
        self.content += content

    def flush(self, force):
        assert not self.closed

    def commit(self):
        if self.closed:
            raise ValueError("I/O operation on closed file.")
        self.finalized = True

    def close(self):
        self.closed = True


def test_a_zonal_bucket_commits_before_it_closes(monkeypatch):
    file = ZonalFile()
    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda scheme: None)
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (SimpleNamespace(open=lambda *_, **__: file), "zonal/run"))
    store_at("gs://zonal/run").write("ckpt_1.pickle", [b"who", b"le"])
    assert (file.content, file.finalized, file.closed) == (b"whole", True, True)
