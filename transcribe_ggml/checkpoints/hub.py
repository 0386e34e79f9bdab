"""Publishers' checkpoints on the Hugging Face Hub."""

import sys
from contextlib import nullcontext
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from ..errors import ModelError
from .folder import configuration

WANTED_FILES = ["*.json", "config.yaml", "model*.safetensors", "model.pt", "*.model", "am.mvn", "README.md"]


def fetch(repository: str, *patterns: str) -> Path:
    with nullcontext() if sys.stderr and sys.stderr.isatty() else disable_progress_bars():
        return Path(hub.snapshot_download(repository, allow_patterns=list(patterns)))


def download(repository: str) -> Path:
    """The checkpoint's folder or NeMo archive, in the Hub's own cache."""
    try:
        # The configuration first, so that a model that we cannot run is refused before its weights come down.
        folder = fetch(repository, "config.json", "config.yaml", "README.md")
        try:
            configuration(folder, repository)
        except ModelError:
            if archives := sorted(fetch(repository, "*.nemo").glob("*.nemo")):
                return archives[0]
            raise
        return fetch(repository, *WANTED_FILES)
    except errors.GatedRepoError as error:
        advice = f"accept its licence at huggingface.co/{repository}, then sign in with `hf auth login`"
        raise ModelError(f"{repository} is gated; {advice}") from error
    except errors.RepositoryNotFoundError as error:
        raise ModelError(f"there is no file, folder or Hub repository {repository}; check its spelling") from error
    except ModelError:
        raise
    except Exception as error:  # the Hub's client lets through the errors of whichever HTTP library it uses
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        advice = "the first run needs the network and free disk space, or else a local checkpoint or .gguf file"
        raise ModelError(f"cannot download {repository} ({reason}); {advice}") from error
