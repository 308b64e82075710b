"""Finding a model's weights, on the Hugging Face hub or on disk. Nothing that can run code is unpickled."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
import xxhash
from torch import Tensor, nn

from mil.errors import InputError, listing

State = dict[str, Tensor]
_USUAL_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Weights:
    hub: str | None = None
    local: str | None = None  # a folder like the hub's, or the file itself
    file: str | None = None

    def __str__(self) -> str:
        return str(Path(self.local).expanduser()) if self.local else str(self.hub)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Turn a failure to get them into what to do about it."""
        if self.local and not Path(str(self)).exists():
            raise InputError(f"The weights {self} do not exist. Check encoder.weights.")
        try:
            yield
        except (OSError, ValueError) as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            remedy = (
                "Check encoder.weights."
                if self.local
                else (
                    f"If the model is gated, request access at https://huggingface.co/{self.hub} and then run"
                    " `hf auth login`. With no network, download it elsewhere and set"
                    " encoder.weights=FOLDER."
                )
            )
            raise InputError(f"The weights of {self} cannot be loaded: {cause}\n{remedy}") from error

    def _path(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        if not self.local:
            return Path(hf_hub_download(str(self.hub), name))
        return Path(str(self)) if Path(str(self)).is_file() else Path(str(self), name).resolve(strict=True)

    def state(self) -> State:
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        *first, last = [self.file] if self.file else _USUAL_FILES
        with self.fetching():
            path = None
            for name in first:
                with suppress(Exception):  # whatever is wrong shows again with the last name
                    path, last = self._path(name), name
            path = path or self._path(last)
        try:
            if (path.name if path == Path(str(self)) else last).endswith(".safetensors"):
                return dict(load_file(path))
            saved = torch.load(path, map_location="cpu", weights_only=True)
            inner = next((saved[key] for key in ("model", "state_dict") if key in saved), saved)
            return {key.removeprefix("module."): value for key, value in inner.items()}
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError) as error:
            raise InputError(f"{path} is damaged or is not a plain checkpoint. Download it again.") from error

    def fill(self, model: nn.Module, state: Mapping[str, Tensor]) -> None:
        """Load strictly, so that no layer is ever left random."""
        own = model.state_dict()
        counters = {key: value for key, value in own.items() if key.endswith("num_batches_tracked")}
        state = counters | dict(state)
        self.require(
            missing=sorted(own.keys() - state.keys()),
            unexpected=sorted(state.keys() - own.keys()),
            misshapen=[key for key in own if key in state and own[key].shape != state[key].shape],
        )
        model.load_state_dict(state)

    def require(self, **none_of: list[str]) -> None:
        if wrong := [f"{kind}: {listing(keys, 3)}" for kind, keys in none_of.items() if keys]:
            raise InputError(
                f"The weights in {self} do not fit this encoder ({'; '.join(wrong)}). "
                "Check encoder and encoder.weights."
            )


def identity(model: nn.Module) -> str:
    """A digest of the weights themselves, wherever they came from."""
    digest = xxhash.xxh3_64()
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
