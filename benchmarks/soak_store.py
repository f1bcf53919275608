"""The bucket of `soak.py`: moto's S3 server on loopback, which can freeze, close its port or answer 503."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

_BUCKET, _FOLDER = "soak", "run/"
_RECOVERY_SECONDS = 20


class Store:
    """Making one points this process's environment, and so its trainers, at the server."""

    url = f"s3://{_BUCKET}/{_FOLDER}"

    def __init__(self, objects: dict[str, bytes]) -> None:
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends
        from moto.server import create_backend_app

        self._moto, self._backend = create_backend_app("s3"), s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._bucket = self._backend.create_bucket(_BUCKET, "us-east-1")
        self._faults: set[str] = set()
        self._port, self._mended = 0, 0.0
        self._listen()
        for name, content in objects.items():
            self.put(name, content)
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            del os.environ[name]
        os.environ |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy")
        os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        os.environ |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}", "no_proxy": "127.0.0.1"}
        os.environ |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}

    def objects(self) -> dict[str, bytes]:
        """All that the bucket holds, whatever the state of the server."""
        found = {}
        for name in list(dict.keys(self._bucket.keys)):
            with contextlib.suppress(KeyError, ValueError):  # The trainer has just deleted it.
                found[name.removeprefix(_FOLDER)] = self._bucket.keys[name].value
        return found

    def put(self, name: str, content: bytes) -> None:
        self._backend.put_object(_BUCKET, _FOLDER + name, content)

    @contextlib.contextmanager
    def being(self, fault: str) -> Iterator[None]:
        """`frozen`, `closed` or `busy`."""
        self._faults.add(fault)
        if fault == "closed":
            self._listener.shutdown()
            self._listener.server_close()
        try:
            yield
        finally:
            self._faults.remove(fault)
            self._mended = time.monotonic()
            if fault == "closed":
                self._listen()

    def was_down_lately(self) -> bool:
        return time.monotonic() - self._mended < _RECOVERY_SECONDS

    def __call__(self, request: dict[str, Any], respond: Any) -> Any:
        while "frozen" in self._faults:
            time.sleep(0.05)
        if "busy" not in self._faults:
            return self._moto(request, respond)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        respond("503 Slow Down", [])
        return [b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"]

    def _listen(self) -> None:
        from werkzeug.serving import make_server

        self._listener = make_server("127.0.0.1", self._port, self, threaded=True)
        self._port = self._listener.port
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()
