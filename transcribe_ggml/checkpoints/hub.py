"""Publishers' checkpoints on the Hugging Face Hub."""

import hashlib
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils.tqdm import disable_progress_bars

from ..errors import ModelError

SHA1, SHA256 = re.compile("[0-9a-f]{40}"), re.compile("[0-9a-f]{64}")
LONGEST_TIMEOUT = 7 * 24 * 3600  # seconds; from 25 days, the HTTP client's wait for a connection overflows

hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)

log = logging.getLogger(__name__)


class Repository:
    """Its files, each downloaded into the Hub's own cache when it is first asked for.

    Where the Hub cannot be reached, it has only the files that are in that cache.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.offline: Exception | None = None  # why the Hub was not reached
        try:
            revision = hub.model_info(name).sha  # which fails at once without a network, where a listing keeps trying
            listing = hub.list_repo_tree(name, recursive=True, revision=revision)
            self.checksums = {x.path: x.lfs.sha256 if x.lfs else x.blob_id for x in listing if isinstance(x, RepoFile)}
        except Exception as error:
            self.offline, self.checksums = error, cached_checksums(name)
            if not self.checksums:
                raise self.failure(error) from error

    def fetch(self, file: str) -> Path:
        """A cached copy that is damaged is downloaded again."""
        with self._downloading():
            path = Path(hub.hf_hub_download(self.name, file, local_files_only=bool(self.offline)))
            if is_whole(path, self.checksums[file]):
                return path
            if not self.offline:
                log.warning("%s of %s is damaged in the Hub's cache, and is downloaded again", file, self.name)
                path = Path(hub.hf_hub_download(self.name, file, force_download=True))
                if is_whole(path, self.checksums[file]):
                    return path
        raise ModelError(f"{path} does not match the Hub's checksum; run again with a working network")

    def failure(self, error: Exception) -> ModelError:
        if isinstance(error, errors.GatedRepoError):
            advice = f"accept its licence at huggingface.co/{self.name}, then sign in with `hf auth login`"
            return ModelError(f"{self.name} is gated; {advice}")
        if isinstance(error, errors.RepositoryNotFoundError):
            return ModelError(f"there is no file, folder or Hub repository {self.name}; check its spelling")
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        advice = "the first run needs the network and free disk space, or else a local checkpoint or .gguf file"
        return ModelError(f"cannot download {self.name} ({reason}); {advice}")

    @contextmanager
    def _downloading(self) -> Iterator[None]:
        try:
            with nullcontext() if sys.stderr and sys.stderr.isatty() else disable_progress_bars():
                yield
        except Exception as error:  # the Hub's client lets through the errors of whichever HTTP library it uses
            raise self.failure(error) from error


def downloads(repository: str) -> hub.CachedRepoInfo | None:
    """What the Hub's cache holds of it."""
    with suppress(errors.CacheNotFound, OSError):
        return next((x for x in hub.scan_cache_dir().repos if (x.repo_type, x.repo_id) == ("model", repository)), None)
    return None


def remove_downloads(repository: hub.CachedRepoInfo) -> None:
    hub.scan_cache_dir().delete_revisions(*(x.commit_hash for x in repository.revisions)).execute()


def cached_checksums(repository: str) -> dict[str, str]:
    """The cache links each file to one that is named after its checksum. Where it has no links, none is known."""
    try:
        folder = Path(hub.snapshot_download(repository, local_files_only=True, allow_patterns=[]))
    except OSError, ValueError:
        return {}
    files = (path for path in folder.rglob("*") if path.is_file())
    return {x.relative_to(folder).as_posix(): x.readlink().name if x.is_symlink() else "" for x in files}


def is_whole(path: Path, checksum: str) -> bool:
    """Large files have a SHA-256, and the others git's SHA-1."""
    if SHA256.fullmatch(checksum):
        state = hashlib.sha256()
    elif SHA1.fullmatch(checksum):
        state = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    else:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: state).hexdigest() == checksum
