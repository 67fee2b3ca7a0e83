"""Single files from the Hugging Face hub, and what its failures mean to a user."""

from pathlib import Path

from huggingface_hub import (
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from engine.core.errors import InputError


class HubUnreachableError(InputError):
    """A file is not downloaded, and there is no connection to the hub."""


def hub_file(name: str, file: str, revision: str | None, latest: bool = True) -> Path | None:
    """A repository's file, downloaded, or None if the repository has no such file.

    Unless the `latest` is wanted, what an earlier request found spares a new one.
    """
    kept = None
    try:
        kept = try_to_load_from_cache(name, file, revision=revision)
        if kept is not None and not latest:
            return Path(kept) if isinstance(kept, str) else None
        if not isinstance(kept, str):
            _require_connection(hf_hub_url(name, file, revision=revision))
        return Path(hf_hub_download(name, file, revision=revision))
    except Exception as error:  # The hub's HTTP client has errors of its own.
        was_absent = kept is not None and not isinstance(kept, str)
        if was_absent or _says_absent(error):
            return None
        raise _explained(error, name, revision) from error


def outage(error: BaseException | None, name: str) -> InputError | None:
    """The error to show if `error` goes back to a hub that is busy or down."""
    while error is not None:
        if isinstance(error, errors.HfHubHTTPError):
            status = error.response.status_code
            if status == 429 or status >= 500:
                return InputError(
                    f"{name} cannot be downloaded now: the Hugging Face hub has an outage or is "
                    f"limiting requests (HTTP {status}). Try again in a few minutes.",
                    "model",
                )
        error = error.__cause__
    return None


def _says_absent(error: Exception) -> bool:
    """Whether the hub says that there is no such file. A mirror says so with a bare 404."""
    cause = error.__cause__
    bare_404 = type(cause) is errors.HfHubHTTPError and cause.response.status_code == 404
    return bare_404 or isinstance(error, errors.RemoteEntryNotFoundError)


def _require_connection(url: str) -> None:
    """Fail at once without a network, where a download would keep trying for half a minute."""
    try:
        get_hf_file_metadata(url)
    except errors.HfHubHTTPError:
        return  # The hub answered. The download retries an outage, and reports anything else.


def _explained(error: Exception, name: str, revision: str | None) -> InputError:
    if found := outage(error, name):
        return found
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{name} has no revision {revision}.", "revision")
    if isinstance(error, errors.GatedRepoError):
        reason = "is gated: accept its terms on the Hugging Face hub, then run `hf auth login`"
        return InputError(f"{name} {reason}.", "model")
    refused = isinstance(error.__cause__, errors.HfHubHTTPError)
    if refused or isinstance(error, errors.HfHubHTTPError | errors.HFValidationError):
        return no_such_model(name)
    reason = "is not downloaded yet, and the Hugging Face hub cannot be reached"
    return HubUnreachableError(f"{name} {reason}.", "model")


def no_such_model(name: str) -> InputError:
    reason = "is neither a folder nor a model that you can read on the Hugging Face hub"
    return InputError(f"{name} {reason}.", "model")
