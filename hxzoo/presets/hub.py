"""The Hugging Face hub: addresses, its errors in our words, and downloads into its cache."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hxzoo.saving import files
from hxzoo.saving.record import ChecksumError, read_verified

if TYPE_CHECKING:
    from huggingface_hub import HfApi, ModelInfo

SCHEME = "hf://"
_TIMEOUT_SECONDS = 30
_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that has the rights for it."


def parse(address: str) -> tuple[str, str | None]:
    """The repository and the revision of "hf://org/name[@revision]"."""
    match = re.fullmatch(rf"{SCHEME}([\w.-]+/[\w.-]+)(?:@(\w[\w./-]*))?", str(address))
    if not match or ".." in address:
        raise ValueError(f"An address must be hf://org/name[@revision]. Received: {address!r}")
    return match[1], match[2]


@contextlib.contextmanager
def explaining_errors(subject: str) -> Iterator[None]:
    """Turn the client's errors about `subject` into built-in ones that say what to do."""
    from huggingface_hub import errors

    try:
        yield
    except errors.LocalTokenNotFoundError as error:
        raise PermissionError(f"The hub needs a token for {subject}. {_LOG_IN}") from error
    except errors.RevisionNotFoundError as error:
        raise FileNotFoundError(f"The hub has no such revision: {subject}") from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise ConnectionError(f"{subject} is out of reach: {error}") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise _not_the_hub(subject) from error
    except errors.HTTPError as error:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403):
            raise PermissionError(
                f"The hub refused {subject} ({status}): the token is missing, wrong or lacks the "
                f"rights, or there is no such repository. {_LOG_IN}"
            ) from error
        if status == 404:
            raise FileNotFoundError(f"The hub shows no {subject} to this token.") from error
        raise ConnectionError(f"The exchange about {subject} failed: {error}") from error


def _not_the_hub(subject: str) -> ConnectionError:
    return ConnectionError(
        f"The answer about {subject} is not the hub's. A proxy or a sign-in page may be in the way."
    )


def look_up(api: "HfApi", address: str) -> "ModelInfo":
    """What the hub says of a revision and its files."""
    repo, revision = parse(address)
    try:
        with explaining_errors(address):
            info = api.model_info(
                repo, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
            )
    except (KeyError, TypeError) as error:  # JSON, but of something else
        raise _not_the_hub(address) from error
    if not info.sha:
        raise _not_the_hub(address)
    return info


def download(address: str, token: str | None = None) -> Path:
    """The verified folder of a preset in the hub's cache. Offline, that of the last download."""
    from huggingface_hub import HfApi, errors

    repo, revision = parse(address)
    api = HfApi(token=token, library_name="hxzoo")

    def fetch(revision: str | None, **options: bool) -> Path:
        options |= {"allow_patterns": list(files.MAX_BYTES)}  # type: ignore[dict-item]
        with explaining_errors(address):
            folder = Path(api.snapshot_download(repo, revision=revision, **options))  # type: ignore
        read_verified(folder)
        return folder

    try:
        info = look_up(api, address)
    except (ConnectionError, PermissionError, FileNotFoundError) as error:
        if isinstance(error.__cause__, errors.RevisionNotFoundError):
            raise
        with contextlib.suppress(ConnectionError):
            return fetch(revision, local_files_only=True)
        raise type(error)(f"{str(error).rstrip('. ')}. It is not in the cache.") from error
    for file in info.siblings or ():
        if file.rfilename in files.MAX_BYTES:
            files.check_size(address, file.rfilename, file.size or 0)
    try:
        fetch(info.sha)
    except ChecksumError:
        fetch(info.sha, force_download=True)  # the client would keep a garbled file for good
    return fetch(revision)  # only a sound copy becomes the one that this name loads offline
