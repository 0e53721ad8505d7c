"""Fetching and reading PyTorch's checkpoints. This needs torch, but not as the backend."""

from http.client import HTTPException
from pathlib import Path

import numpy as np
import torch


def download(url: str, hash_prefix: str) -> Path:
    """The file in torch's own cache, fetched first if it is not there."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), hash_prefix)
        except RuntimeError as error:
            raise ValueError(f"{url} was cut short or is another file: {error}") from error
        except (OSError, HTTPException) as error:
            raise OSError(
                f"{url} could not be downloaded ({error}). Fetch it elsewhere, and pass its path "
                "as `weights=`."
            ) from error
    return path


def read_state(path: Path) -> dict[str, np.ndarray]:
    """The tensors of a saved state dict, in float32. No code in the file is run."""
    try:
        state = torch.load(path, "cpu", weights_only=True)
        state = state.get("state_dict", state)
        return {str(key): value.float().numpy(force=True) for key, value in state.items()}
    except Exception as error:  # a foreign file can fail in any way
        raise ValueError(
            f"{path} is cut short, or is not a PyTorch state dict of tensors alone "
            f"({type(error).__name__}). Save one with `torch.save(model.state_dict(), path)`."
        ) from error
