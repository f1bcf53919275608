"""A folder in S3 or Google Cloud Storage, through fsspec."""

import contextlib
import io
import logging
import math
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import fsspec

from stylegan.errors import InputError, StyleGANError, may_pass
from stylegan.io.locks import this_process
from stylegan.io.time_limit import LimitedReader, TimeLimit

logger = logging.getLogger(__name__)

BLOCK_SIZE = 8 * 2**20  # The most that one call moves. S3 takes 10,000 parts, so a file can have 80 GB.
# The stores whose uploads are known to appear whole or not at all, and the extra that installs each one's client.
EXTRAS = {"s3": "s3", "gs": "gcs"}


class ObjectStore:
    """A `Store` in an S3 or GCS bucket. Endpoint and credentials come from the environment and fsspec's config."""

    def __init__(self, url: str, timeout: float) -> None:
        self.root = url.rstrip("/")
        self._scheme = url.partition("://")[0]
        self._limit = TimeLimit(timeout)
        self._claim: tuple[str, bytes] | None = None  # the name of the writer's file, and what this writer put in it
        self._is_failing = False
        if self._scheme not in EXTRAS:
            raise InputError(f"{url} cannot be a folder of checkpoints. Use a path, an s3:// or a gs:// location.")
        try:
            fsspec.get_filesystem_class(self._scheme)
        except ImportError as error:
            raise InputError(f"{url} needs `pip install 'stylegan2-flax[{EXTRAS[self._scheme]}]'`.") from error
        try:
            with _as_os_errors():
                self._fs, self._path = fsspec.url_to_fs(self.root)
        except OSError as error:
            raise InputError(f"Cannot use {url}: {error}") from error

    def locate(self, name: str) -> str:
        return f"{self.root}/{name}"

    def names(self, subfolder: str = "") -> list[str]:
        self._fs.invalidate_cache()
        folder = self._key(subfolder).rstrip("/")
        try:
            paths = [path.rstrip("/") for path in self._call(self._fs.ls, folder, detail=False)]
        except FileNotFoundError:
            if not subfolder:
                self._require_bucket()
            return []
        return [path.rpartition("/")[2] for path in paths if path != folder]

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[io.BufferedIOBase]:
        self._fs.invalidate_cache()
        with _as_os_errors(), self._limit(self._fs.open, self._key(name), "rb", block_size=BLOCK_SIZE) as file:
            yield io.BufferedReader(LimitedReader(file, self._limit, BLOCK_SIZE))

    def age(self, name: str) -> float:
        return math.inf  # An object is durable as soon as it is visible.

    def write(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        # With autocommit, closing the file after an error would publish the part written so far.
        file = self._call(self._fs.open, self._key(name), "wb", autocommit=False, block_size=BLOCK_SIZE)
        try:
            for block in _in_equal_blocks(pieces):  # Cloudflare R2 refuses parts of unequal size.
                self._call(file.write, block)
            self._call(file.flush, force=True)
            self._check_claim()
            self._call(file.commit)  # A zonal bucket of Google's cannot commit a file that is closed.
            self._call(file.close)
        except BaseException:
            if not self._is_failing:
                with contextlib.suppress(OSError):
                    self._call(file.discard)
            # An open file would go on uploading when it is collected.
            with contextlib.suppress(AttributeError):
                file.closed = True
            raise

    def move(self, name: str, new_name: str) -> None:
        self._check_claim()
        # Not `mv`, which would take a folder called `run[1]` for a pattern.
        self._call(self._fs.cp_file, self._key(name), self._key(new_name))
        self.delete(name)

    def delete(self, name: str) -> None:
        self._check_claim()
        with contextlib.suppress(FileNotFoundError):
            self._call(self._fs.rm_file, self._key(name))

    @contextlib.contextmanager
    def claim(self, prefix: str, subfolders: Sequence[str] = ()) -> Iterator[None]:
        """Become the only writer of the files with this prefix, by writing a unique token to a marker file.

        A bucket has no lock that is released when its holder is killed. So the latest claim wins, and earlier writers
        fail at their next write.
        """
        self._require_bucket()
        name, signature = f".{prefix}.writer", f"{this_process()}\n{secrets.token_hex(8)}\n".encode()
        if before := self._read(name):
            logger.info("Taking %s over from %s, which will stop if it still runs.", self.root, _writer_in(before))
        self._claim = None
        self.write(name, [signature])
        self._claim = name, signature
        if self._scheme == "s3":
            self._abort_unfinished_uploads(prefix, subfolders)
        try:
            yield
        finally:
            if not self._is_failing:
                with contextlib.suppress(OSError, StyleGANError):
                    self.delete(name)

    def _check_claim(self) -> None:
        if self._claim and (found := self._read(self._claim[0])) != self._claim[1]:
            raise StyleGANError(
                f"Two writers have been using {self.root}: {_writer_in(found) or 'another'} has taken it over, so "
                "this one writes no more. Give each run a place of its own."
            )

    def _read(self, name: str) -> bytes:
        self._fs.invalidate_cache()
        try:
            return self._call(self._fs.cat_file, self._key(name))
        except FileNotFoundError:
            return b""

    def _require_bucket(self) -> None:
        """Raise InputError if the bucket does not exist. In a listing, it would look like a folder not yet made."""
        bucket = self._path.partition("/")[0]
        try:
            if self._scheme == "s3":
                self._call(self._fs.call_s3, "list_objects_v2", Bucket=bucket, MaxKeys=1)
            else:
                self._call(self._fs.call, "GET", "b/{}/o", bucket, maxResults=1)
        except FileNotFoundError as error:
            raise InputError(f"There is no bucket {self._scheme}://{bucket}. Check its name, or create it.") from error
        except OSError as error:
            if may_pass(error):  # A permanent error may only mean that the credentials are limited to one folder.
                raise

    def _abort_unfinished_uploads(self, prefix: str, subfolders: Sequence[str]) -> None:
        """Abort the multipart uploads that killed writers left here. S3 would keep their parts and bill for them."""
        bucket, _, start = self._key("").partition("/")
        files = rf"{re.escape(prefix)}_[^_/]+\.pickle", *(f"{re.escape(name)}/.+" for name in subfolders)
        ours = f"{re.escape(start)}(?:{'|'.join(files)})"
        try:
            listing = self._call(self._fs.call_s3, "list_multipart_uploads", Bucket=bucket, Prefix=start)
            for upload in listing.get("Uploads", []):
                if re.fullmatch(ours, key := upload["Key"]):
                    self._call(
                        self._fs.call_s3, "abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"]
                    )
        except OSError as error:
            logger.warning("Could not clear unfinished uploads from %s: %s", self.root, error)

    def _call(self, function: Any, /, *arguments: Any, **named: Any) -> Any:
        try:
            with _as_os_errors():
                result = self._limit(function, *arguments, **named)
        except OSError as error:
            self._is_failing = may_pass(error)
            raise
        self._is_failing = False
        return result

    def _key(self, name: str) -> str:
        return f"{self._path}/{name}"


def _writer_in(signature: bytes) -> str:
    return signature.decode(errors="replace").partition("\n")[0]


def _in_equal_blocks(pieces: Iterable[bytes | memoryview]) -> Iterator[bytearray]:
    block = bytearray()
    for content in pieces:
        piece = memoryview(content)
        while len(piece) >= (room := BLOCK_SIZE - len(block)):
            yield block + piece[:room]
            block, piece = bytearray(), piece[room:]
        block += piece
    yield block


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Turn a client's own exceptions, such as for a lost connection or missing credentials, into OSErrors."""
    try:
        yield
    except (OSError, StyleGANError):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise (PermissionError if "credentials" in cause.lower() else ConnectionError)(cause) from error
