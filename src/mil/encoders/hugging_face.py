"""Encoders that the transformers library builds."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mil.encoders.base import SlideEncoder, TileEncoder
from mil.encoders.weights import Weights
from mil.errors import InputError


def _pretrained(weights: Weights, remote_code: bool, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with weights.fetching():
            model, report = transformers.AutoModel.from_pretrained(
                str(weights), trust_remote_code=remote_code, output_loading_info=True, **options
            )
    except (ImportError, AttributeError, RuntimeError) as error:
        remedy = " Its own code needs the packages of the extra slide-encoders." * remote_code
        raise InputError(f"{weights} cannot be built: {str(error).splitlines()[0]}{remedy}") from error
    # transformers would leave such layers random, with a warning.
    weights.require(missing=sorted(report["missing_keys"]), misshapen=list(report["mismatched_keys"]))
    return model.float()


class HuggingFace(TileEncoder):
    """Any vision transformer that `AutoModel` loads. Its own code runs only with `remote_code`."""

    def __init__(
        self, options: Mapping[str, Any] | None = None, remote_code: bool = False, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.options, self.remote_code = dict(options or {}), remote_code

    def fill(self) -> None:
        self.net = _pretrained(self.weights, self.remote_code, **self.options)

    def forward(self, images: Tensor) -> Tensor:
        states = self.net(pixel_values=images).last_hidden_state
        if states.ndim == 4:  # a convolutional network's feature map
            return states.mean((2, 3))
        return self.pooled(states, 1 + getattr(self.net.config, "num_register_tokens", 0))


class _RemoteCode(SlideEncoder):
    """The model's class comes with its weights, so choosing this encoder runs its authors' code."""

    def fill(self) -> None:
        self.net = _pretrained(self.weights, remote_code=True)


class Titan(_RemoteCode):
    def forward(self, features: Tensor, coords: Tensor, extent: int) -> Tensor:
        return self.net.encode_slide_from_patch_features(features[None], coords[None], extent)[0]


class Prism(_RemoteCode):
    def forward(self, features: Tensor, coords: Tensor, extent: int) -> Tensor:
        return torch.as_tensor(self.net.slide_representations(features[None])["image_embedding"][0])
