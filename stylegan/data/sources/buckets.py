"""Reading data from S3 or Google Cloud Storage.

Image files are read directly from the bucket. A file that holds many images, such as a tar, is downloaded first.
"""

import contextlib
import io
import logging
import posixpath
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import fsspec
import xxhash

from stylegan.data.cache_limit import Lease, trim_cache
from stylegan.data.sources.trees import File, Tree, is_listed, printable
from stylegan.errors import InputError, StyleGANError
from stylegan.io.atomic import replacing
from stylegan.io.locks import locked
from stylegan.io.object_store import EXTRAS
from stylegan.locations import cache_dir

log = logging.getLogger(__name__)

_leases: dict[Path, Lease] = {}  # A copy may be read at any time until the process ends.


class Bucket:
    """A file or folder in a bucket. The endpoint and credentials come from the environment and fsspec's config."""

    def __init__(self, url: str) -> None:
        self._url, scheme = url.rstrip("/"), url.partition("://")[0]
        if scheme not in EXTRAS:
            raise InputError(f"Data is read from a disk, s3:// or gs://, and not from {url}. Download it first.")
        with self._explaining_failure():
            try:
                self._fs, self._path = fsspec.url_to_fs(self._url)
            except ImportError as error:
                raise InputError(f"{url} needs `pip install 'stylegan2-flax[{EXTRAS[scheme]}]'`.") from error
        self._fs.invalidate_cache()

    def as_file(self) -> Tree | None:
        with self._explaining_failure(), contextlib.suppress(FileNotFoundError):
            if "/" in self._path and (details := self._fs.info(self._path))["type"] == "file" and details["size"]:
                name = posixpath.basename(self._path)
                return self._tree(posixpath.dirname(self._url), [_file(name, details)])
        return None

    def as_folder(self, wanted: Callable[[str], object] | None) -> Tree | None:
        """List the files under this URL, at any depth, or return None if there are none.

        If `wanted` is given, only the top-level files and folders for which `wanted(name)` is true are included.
        """
        found: dict[str, Any] = {}
        with self._explaining_failure(), contextlib.suppress(FileNotFoundError):
            found = self._fs.find(self._path, detail=True)
        files = [
            _file(name, details)
            for path, details in found.items()
            if (name := path[len(self._path) + 1 :]) and not name.endswith("/") and details["type"] == "file"
            if (wanted is None or wanted(name.partition("/")[0])) and is_listed(printable(name), self._url)
        ]
        return self._tree(self._url, sorted(files)) if files else None

    def _tree(self, root: str, files: list[File]) -> Tree:
        def open_file(file: File) -> IO[bytes]:
            with self._explaining_failure():
                return io.BytesIO(self._fs.cat_file(f"{root}/{file.stored_name}"))

        return Tree(
            root, root, files, open_file, lambda file: self._copy(f"{root}/{file.stored_name}", file), remote=True
        )

    def _copy(self, url: str, file: File) -> Path:
        """Download an object to the cache, unless an up-to-date copy is there, and return the copy's path."""
        folder = cache_dir("buckets") / xxhash.xxh3_128_hexdigest(url.encode())
        path = folder / f"{xxhash.xxh3_64_hexdigest(file.stamp.encode())}{file.extension}"
        with self._explaining_failure(f"copy {url} to {folder.parent}, which STYLEGAN_CACHE moves"):
            folder.parent.mkdir(parents=True, exist_ok=True)
            _leases[folder] = Lease(folder)
            with locked(folder.with_suffix(".lock")):
                if not path.is_file() or path.stat().st_size != file.size:
                    shutil.rmtree(folder, ignore_errors=True)
                    trim_cache(room_for=file.size)
                    folder.mkdir()
                    if file.size > (free := shutil.disk_usage(folder).free):
                        raise OSError(f"it needs {file.size / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB is free")
                    log.info(f"Fetching {url} ({file.size / 1e6:,.1f} MB).")
                    with replacing(path, durable=True) as partial:
                        self._fs.get_file(url, str(partial))
        return path

    @contextlib.contextmanager
    def _explaining_failure(self, action: str = "") -> Iterator[None]:
        """Turn a failed request into a StyleGANError, which ends the command.

        The image is not skipped as a damaged one would be, since a retry may work.
        """
        try:
            yield
        except (StyleGANError, MemoryError):
            raise
        except Exception as error:  # Each store's client has its own kinds.
            cause = (str(error) or type(error).__name__).rstrip(".")
            raise StyleGANError(f"Cannot {action or f'read {self._url}'}: {cause}.") from error


def _file(name: str, details: dict[str, Any]) -> File:
    version = details.get("ETag") or details.get("generation")
    return File(printable(name), name, details["size"], f"{details['size']} {version}")
