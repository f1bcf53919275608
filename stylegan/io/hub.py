"""`hf://owner/repo[/file][@revision]`: a file in a Hugging Face repository, kept in the hub's own cache."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from stylegan.errors import InputError, StorageError, StyleGANError, UnavailableError

SCHEME = "hf://"
_ADDRESS = re.compile(rf"{SCHEME}(?P<repository>[^/@]+/[^/@]+)(?:/(?P<file>[^@]*))?(?:@(?P<revision>.+))?")
# Content cannot be seen before a download, so a file that is not named is chosen by its ending, in this order.
_ENDINGS = (".safetensors", (".pkl", ".pickle"), ".pt")


def fetch(address: str, *, afresh: bool = False) -> Path:
    """The path of the file in the hub's cache. It is downloaded if it is missing, or again with `afresh`."""
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise InputError(f"{address} is no address on the hub. Write it as in hf://owner/repo/file@revision.")
    import huggingface_hub

    repository, file, revision = match.groups()
    with _explaining_errors(address):
        file = file or _only_network(address, _files_of(repository, revision))
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision, force_download=afresh))


def _files_of(repository: str, revision: str | None) -> list[str]:
    """The names of a repository's files. If the hub cannot be reached, the names of those that are cached."""
    from huggingface_hub import errors, list_repo_files, snapshot_download

    try:
        return list_repo_files(repository, revision=revision)
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise
    except Exception:  # HF_HUB_OFFLINE is set, or the hub's HTTP library has failed.
        folder = Path(snapshot_download(repository, revision=revision, local_files_only=True, ignore_patterns="*"))
        return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]


def _only_network(address: str, files: list[str]) -> str:
    for ending in _ENDINGS:
        found = [file for file in files if file.endswith(ending)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{address} has several networks: {', '.join(found)}. Name one, as in hf://owner/repo/file."
            )
    raise InputError(f"{address} has no .safetensors, .pkl, .pickle or .pt. Name a file, as in hf://owner/repo/file.")


@contextlib.contextmanager
def _explaining_errors(address: str) -> Iterator[None]:
    from huggingface_hub import constants, errors

    try:
        yield
    except StyleGANError:
        raise
    except errors.HFValidationError as error:
        raise InputError(f"{address} is no address on the hub: {error}") from error
    except errors.GatedRepoError as error:
        raise InputError(f"{address} is gated. Ask for access on its page, and log in with `hf auth login`.") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"{address}: there is no such repository, or it needs `hf auth login`.") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{address}: the repository has no such revision.") from error
    except errors.LocalEntryNotFoundError as error:
        if constants.HF_HUB_OFFLINE:
            raise InputError(f"Cannot download {address}: HF_HUB_OFFLINE is set, and no copy is cached.") from error
        raise UnavailableError(f"Cannot download {address}: the hub does not answer, and no copy is cached.") from error
    except errors.EntryNotFoundError as error:
        raise InputError(f"{address}: the repository has no such file.") from error
    except Exception as error:  # The hub's HTTP library, and so its exceptions, differ between versions.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        kind = StorageError if getattr(error, "errno", None) else UnavailableError  # An errno means a disk error.
        raise kind(f"Cannot download {address}: {cause}.") from error
