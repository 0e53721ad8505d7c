"""From a preset to a repository on the hub."""

import os
import warnings
from pathlib import Path
from typing import Any

from hxzoo.presets import hub
from hxzoo.presets.catalogue import locate
from hxzoo.saving import card, files
from hxzoo.saving.files import CARD, METADATA, RECORD, SHEET
from hxzoo.saving.record import read_verified


def upload_preset(
    address: str,
    preset: str | os.PathLike[str],
    *,
    private: bool | None = None,
    token: str | None = None,
) -> str:
    """Upload a preset's own files, and nothing else in its folder, as one commit.

    A card that was edited on the hub is kept. Returns the address that pins the commit.

    Args:
        address: "hf://org/name", with "@branch" for an existing branch.
        preset: a folder, or a shipped preset's name.
        private: by default a new repository is private, and an old one is taken as it is.
        token: by default HF_TOKEN, or the one that `hf auth login` stored.

    Raises:
        PermissionError: if the token is missing, or lacks the rights.
        FileExistsError: if the repository holds something other than a preset.
        ConnectionError: if the hub is out of reach.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    repo, branch = hub.parse(address)
    folder = locate(preset, token)
    record, contents = read_verified(folder)
    contents[RECORD] = record.to_json()
    others = [METADATA, CARD] + [SHEET] * bool(record.sheet)  # an earlier model's stays at home
    contents |= {name: found for name in others if (found := files.read(folder, name))}
    if CARD not in contents or card.is_generated(contents[CARD]):
        contents[CARD] = card.render(record, address)

    api = HfApi(token=token, library_name="hxzoo")
    with hub.explaining_errors(address):
        api.create_repo(repo, private=private is not False, exist_ok=True)
        info = hub.look_up(api, address)
        present = {file.rfilename for file in info.siblings or ()}
        _check_repository(address, info, present, private)
        if CARD in present:
            theirs = Path(api.hf_hub_download(repo, CARD, revision=info.sha)).read_bytes()
            if not card.is_generated(theirs) and contents.pop(CARD) != theirs:
                warnings.warn(f"Keeping the edited card of {address}.", stacklevel=2)
        commit = api.create_commit(
            repo,
            [CommitOperationAdd(name, content) for name, content in contents.items()],
            commit_message="Upload an hxzoo preset",
            revision=branch,
            parent_commit=info.sha,  # fails, rather than undo an edit made since we looked
        )
    return f"{hub.SCHEME}{repo}@{commit.oid}"


def own_account() -> str:
    """The name of the account that the token belongs to."""
    from huggingface_hub import HfApi

    with hub.explaining_errors("your account"):
        return HfApi().whoami()["name"]


def _check_repository(address: str, info: Any, present: set[str], private: bool | None) -> None:
    if None not in (private, info.private) and private != info.private:
        raise ValueError(
            f"{address} is {'private' if info.private else 'public'}, and hxzoo changes no "
            "repository's visibility. Change it on the hub, or choose another name."
        )
    if RECORD not in present and (taken := present & set(files.MAX_BYTES) - {CARD}):
        raise FileExistsError(
            f"{address} is not a preset, and the upload would replace its {min(taken)}. "
            "Choose another name."
        )
