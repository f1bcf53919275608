"""A folder in S3 or Google Cloud Storage, through fsspec."""

import contextlib
import io
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any

import fsspec

from stylegan.errors import InputError, StyleGANError

logger = logging.getLogger(__name__)

READ_BLOCK_SIZE = 8 * 2**20
WRITE_BLOCK_SIZE = 32 * 2**20
# The stores whose uploads are known to appear whole or not at all, and the extra that installs each one's client.
EXTRAS = {"s3": "s3", "gs": "gcs"}


class ObjectStore:
    """A `Store`. Its endpoint and credentials come from the environment and fsspec's own configuration."""

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")
        self._scheme = url.partition("://")[0]
        if self._scheme not in EXTRAS:
            raise InputError(f"{url} cannot be a folder of checkpoints. Use a path, an s3:// or a gs:// location.")
        try:
            with _as_os_errors():
                self._fs, self._path = fsspec.url_to_fs(self.root)
        except OSError as error:
            if isinstance(error.__cause__, ImportError):
                raise InputError(f"{url} needs `pip install 'stylegan2-flax[{EXTRAS[self._scheme]}]'`.") from error
            raise InputError(f"Cannot use {url}: {error}") from error

    def locate(self, name: str) -> str:
        return f"{self.root}/{name}"

    def names(self) -> list[str]:
        self._fs.invalidate_cache()
        try:
            with _as_os_errors():
                paths = [path.rstrip("/") for path in self._fs.ls(self._path, detail=False)]
        except FileNotFoundError:
            self._require_bucket()
            return []
        return [path.rpartition("/")[2] for path in paths if path != self._path]

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[io.BufferedIOBase]:
        self._fs.invalidate_cache()
        with _as_os_errors(), self._fs.open(self._key(name), "rb", block_size=READ_BLOCK_SIZE) as file:
            yield file

    def write(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        with _as_os_errors():
            # With autocommit, closing the file after an error would publish the part written so far.
            file = self._fs.open(self._key(name), "wb", autocommit=False, block_size=WRITE_BLOCK_SIZE)
            try:
                for piece in pieces:
                    for start in range(0, len(piece), WRITE_BLOCK_SIZE):
                        file.write(piece[start : start + WRITE_BLOCK_SIZE])
                file.close()
                file.commit()
            except BaseException:
                _abandon(file)
                raise

    def move(self, name: str, new_name: str) -> None:
        # Not `mv`, which would take a folder called `run[1]` for a pattern.
        with _as_os_errors():
            self._fs.cp_file(self._key(name), self._key(new_name))
        self.delete(name)

    def delete(self, name: str) -> None:
        with _as_os_errors(), contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(self._key(name))

    @contextlib.contextmanager
    def claim(self, prefix: str) -> Iterator[None]:
        """There is no lock here that dies with its holder, so one writer is the user's rule to keep."""
        self._require_bucket()
        # Better to find that the keys cannot write now than at the first save.
        self.write(f".{prefix}.probe", [b"probe"])
        self.delete(f".{prefix}.probe")
        if self._scheme == "s3":
            self._abort_unfinished_uploads(prefix)
        yield

    def _require_bucket(self) -> None:
        """The clients report a missing bucket as they do a folder that has not been made yet."""
        bucket = self._path.partition("/")[0]
        try:
            with _as_os_errors():
                if self._scheme == "s3":
                    self._fs.call_s3("list_objects_v2", Bucket=bucket, MaxKeys=1)
                else:
                    self._fs.call("GET", "b/{}/o", bucket, maxResults=1)
        except FileNotFoundError as error:
            raise InputError(f"There is no bucket {self._scheme}://{bucket}. Check its name, or create it.") from error
        except OSError:
            pass  # Keys may be good for one folder only. Any other failure will show in the request that matters.

    def _abort_unfinished_uploads(self, prefix: str) -> None:
        """S3 keeps, and bills for, the parts of an upload whose writer was killed."""
        bucket, _, start = self._key(f"{prefix}_").partition("/")
        try:
            with _as_os_errors():
                for upload in self._fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=start).get(
                    "Uploads", []
                ):
                    if re.fullmatch(rf"{re.escape(start)}[^_/]+\.pickle", upload["Key"]):
                        self._fs.call_s3(
                            "abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )
        except OSError as error:
            logger.warning("Could not clear unfinished uploads from %s: %s", self.root, error)

    def _key(self, name: str) -> str:
        return f"{self._path}/{name}"


def _abandon(file: Any) -> None:
    with contextlib.suppress(Exception):
        file.discard()
    # An open file would go on uploading when it is collected.
    with contextlib.suppress(AttributeError):
        file.closed = True


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each store's client has its own exceptions for a lost connection or missing credentials."""
    try:
        yield
    except (OSError, StyleGANError):
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from error
