"""Finding a model, naming its exact weights without loading them, and choosing its device."""

import hashlib
from functools import lru_cache
from pathlib import Path

import torch
import xxhash
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download

from engine.errors import InputError

MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".txt"}


def fingerprint(name: str, revision: str | None) -> str:
    """A hub model's commit, or a hash of a folder's weights, config and tokenizer."""
    path = Path(name)
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"{name} is not a model folder: it has no config.json.", "model")
        digest = xxhash.xxh3_128()
        for file in sorted(path.iterdir()):
            if file.suffix in MODEL_FILES:
                stat = file.stat()
                digest.update(file.name.encode() + _hash(file, stat.st_size, stat.st_ctime_ns))
        return digest.hexdigest()
    if path.is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
        raise InputError(f"There is no model folder at {name}.", "model")
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except hub_errors.GatedRepoError as error:
        reason = "is gated: accept its terms on the Hugging Face hub, then run `hf auth login`"
        raise InputError(f"{name} {reason}.", "model") from error
    except hub_errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision}.", "revision") from error
    except (OSError, hub_errors.HFValidationError, hub_errors.EntryNotFoundError) as error:
        answered = isinstance(error.__cause__, hub_errors.HfHubHTTPError)
        if isinstance(error, hub_errors.LocalEntryNotFoundError) and not answered:
            reason = "is not downloaded yet, and the Hugging Face hub cannot be reached"
        else:
            reason = "is neither a folder nor a model that you can read on the Hugging Face hub"
        raise InputError(f"{name} {reason}.", "model") from error


@lru_cache(maxsize=256)
def _hash(file: Path, _size: int, _changed: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).digest()


def choose_device(wanted: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if name not in present:
        raise InputError(f"There is no {wanted} device here, only {', '.join(present)}.", "device")
    return torch.device(name)
