"""Finding a model, and naming its exact weights without loading them."""

import hashlib
from functools import lru_cache
from pathlib import Path

import xxhash
from huggingface_hub import errors as hub_errors
from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from engine.core.errors import InputError

MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".txt"}


def fingerprint(name: str, revision: str | None) -> str:
    """A hub model's commit, or a hash of a folder's weights, config and tokenizer."""
    folder = config_file(name, revision).parent
    if not Path(name).is_dir():
        return folder.name
    digest = xxhash.xxh3_128()
    for file in sorted(folder.iterdir()):
        if file.suffix in MODEL_FILES:
            digest.update(file.name.encode() + file_hash(file))
    return digest.hexdigest()


def config_file(name: str, revision: str | None, latest: bool = True) -> Path:
    """Unless the latest is wanted, one that was downloaded before spares a request."""
    path = Path(name)
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"{name} is not a model folder: it has no config.json.", "model")
        return path / "config.json"
    if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
        raise InputError(f"There is no model folder at {name}.", "model")
    try:
        kept = try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(kept, str):  # A download alone would keep trying for half a minute.
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
        elif not latest:
            return Path(kept)
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except hub_errors.GatedRepoError as error:
        reason = "is gated: accept its terms on the Hugging Face hub, then run `hf auth login`"
        raise InputError(f"{name} {reason}.", "model") from error
    except hub_errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision}.", "revision") from error
    except (hub_errors.HfHubHTTPError, hub_errors.HFValidationError) as error:
        reason = "is neither a folder nor a model that you can read on the Hugging Face hub"
        raise InputError(f"{name} {reason}.", "model") from error
    except Exception as error:  # Its HTTP client has errors of its own.
        reason = "is not downloaded yet, and the Hugging Face hub cannot be reached"
        raise InputError(f"{name} {reason}.", "model") from error


def file_hash(file: Path) -> bytes:
    return _hash(file, file.stat().st_size, file.stat().st_ctime_ns)


@lru_cache(maxsize=256)
def _hash(file: Path, _size: int, _changed: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).digest()
