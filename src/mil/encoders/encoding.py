"""From one slide to its feature file, and from that to its embedding."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mil.encoders.base import Encoder, SlideEncoder, TileEncoder
from mil.errors import InputError
from mil.features.formats import FeatureFile, read_features
from mil.features.writing import write_embedding, write_tiles
from mil.precision import autocast, choose_precision
from mil.slides.reading import read_tiles
from mil.slides.slide import Slide
from mil.slides.tissue import Grid

_BATCH = {"cpu": 8, "cuda": 64}  # on a CPU, small batches keep the feature maps in its cache


class Encoding:
    """A loaded encoder at work on one device."""

    def __init__(
        self, encoder: Encoder, device: torch.device, precision: str = "auto", batch: int | None = None
    ) -> None:
        self.provenance, self.device, self.batch = encoder.provenance, device, batch or _BATCH[device.type]
        self.encoder = encoder.to(device).to(memory_format=torch.channels_last)
        self.precision = choose_precision(precision, device, work=float("inf"))

    def _run(self, source: Path, *inputs: Any) -> Tensor:
        with torch.inference_mode(), autocast(self.precision, self.device):
            features: Tensor = self.encoder(*inputs).float().cpu()
        if not features.half().isfinite().all() and (
            self.precision != "32-true" or not features.isfinite().all()
        ):
            raise InputError(
                f"{source} gave non-finite features in {self.precision}. Try trainer.precision=32-true."
            )
        return features

    def tiles(
        self, slide: Slide, grid: Grid, file: Path, facts: dict[str, Any], advance: Callable[[int], None]
    ) -> None:
        encoder = self.encoder
        assert isinstance(encoder, TileEncoder)
        stored = np.float32 if self.precision == "32-true" else np.float16

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for images, colors in read_tiles(slide, grid, encoder.tile_px, self.batch, encoder.resized):
                features = self._run(slide.path, encoder.normalised(images.to(self.device)))
                advance(len(features))
                yield features.numpy().astype(stored), colors

        layout = {
            "patch_size": encoder.tile_px,
            "patch_size_level0": grid.extent,
            "level0_width": slide.width,
            "level0_height": slide.height,
            "target_magnification": 10 / encoder.mpp,
            "level0_magnification": 10 / facts["slide_mpp"],
            "overlap": 0,
        }
        write_tiles(file, batches(), grid.coords, facts | {"precision": self.precision}, layout)

    def embedding(self, tiles_file: Path, file: Path, facts: dict[str, Any]) -> None:
        assert isinstance(self.encoder, SlideEncoder)
        tiles, about = read_features(FeatureFile(tiles_file))
        features, coords = (torch.as_tensor(part).to(self.device) for part in (tiles.features, tiles.coords))
        vector = self._run(tiles_file, features.float(), coords.long(), int(about.tile_extent or 0))
        write_embedding(file, vector.numpy(), facts | {"precision": self.precision})
