"""Reading one feature file, as slidebench, Trident, CLAM, STAMP or a script wrote it."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mil.errors import InputError, listing
from mil.features.tiles import Tiles

FORMAT_VERSION = 1
MAX_TILES = 1_000_000
MAX_WIDTH = 16_384
MAX_VALUES = 2**31
_FEATURE_KEYS = ("features", "feats")
# Features are comparable only where these agree.
PROVENANCE = ("encoder", "weights", "preprocessing", "mpp", "tile_px", "tile_um")
_ALIASES = {"extractor": "encoder", "tile_size_um": "tile_um"}


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    coords: Path | None = None  # a separate file of coordinates, as CLAM and Trident write

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class About:
    """What a file says of itself."""

    embedding: bool = False  # one vector for the whole slide
    provenance: dict[str, Any] = field(default_factory=dict)
    microns: bool = False  # the unit of the coordinates; otherwise level-0 pixels
    tile_extent: float | None = None  # a tile's side, in that unit


def require_alike(
    source: object, width: int, provenance: Mapping[str, Any], expected: Mapping[str, Any]
) -> None:
    """Refuse features that differ from the `width` and `provenance` of `expected`, as far as both say."""
    found, wanted = {**provenance, "width": width}, {**expected["provenance"], "width": expected["width"]}
    for name in ("width", *PROVENANCE):
        if name in found and name in wanted and found[name] != wanted[name]:
            raise InputError(
                f"{source}: expected features whose {name} is {wanted[name]}, found {found[name]}. "
                "Extract them with the same encoder and settings as the others."
            )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Mapping[str, Any], dict[str, Any]]]:
    """A file's arrays, unread where the format allows, and its attributes."""
    try:
        if path.suffix.lower() == ".npy":
            yield {"features": np.load(path, mmap_mode="r", allow_pickle=False)}, {}
        elif path.suffix.lower() in (".pt", ".pth"):
            yield _torch_arrays(path), {}
        else:
            import h5py

            with h5py.File(path, "r", locking=False) as file:  # network disks often refuse locks
                arrays = {name: file[name] for name in (*_FEATURE_KEYS, "coords", "colors") if name in file}
                attributes = {
                    name: value for part in (file, *arrays.values()) for name, value in part.attrs.items()
                }
                yield arrays or dict.fromkeys(file), attributes
    except (OSError, ValueError, EOFError, KeyError, TypeError, RuntimeError) as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"{path} cannot be read ({cause}). Copy or extract it again.") from error


def _torch_arrays(path: Path) -> Mapping[str, Any]:
    import zipfile

    import torch

    # Trident saves NumPy arrays with torch.save. These names rebuild numeric arrays and nothing else.
    rebuild = np.zeros(0).__reduce__()[0]
    numeric: list[Any] = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    numeric += [type(np.dtype(name)) for name in ("f2", "f4", "f8", "i4", "i8")]
    try:
        with torch.serialization.safe_globals(numeric):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects that could run code and are never loaded. "
            "Save the features again as a plain tensor or an .h5 file."
        ) from error

    def array(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.numel() > MAX_VALUES:
            _check_shape(path, tuple(value.shape))
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()

    named = content if isinstance(content, dict) else {"features": content}
    return {name: array(value) for name, value in named.items()}


def _features(arrays: Mapping[str, Any]) -> Any:
    return next((arrays[name] for name in _FEATURE_KEYS if hasattr(arrays.get(name), "shape")), None)


def kind(path: Path) -> str | None:
    """`tiles`, `embedding` or `coords`, or None for a file that is none of them."""
    try:
        with _opened(path) as (arrays, _):
            features = _features(arrays)
            if features is None:
                return "coords" if "coords" in arrays else None
            return None if not features.size else "embedding" if features.ndim == 1 else "tiles"
    except InputError:
        return None


def _check_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, int]:
    if not shape or 0 in shape:
        raise InputError(f"{path} has no tiles (shape {shape}). Extract the slide again or remove its row.")
    if len(shape) > 3 or (len(shape) == 3 and shape[0] != 1):
        raise InputError(f"{path}: expected features of shape (tiles, width) or (width,), found {shape}.")
    tiles, width = (1, *shape)[-2:]
    if tiles > MAX_TILES or width > MAX_WIDTH or tiles * width > MAX_VALUES:
        raise InputError(
            f"{path} has {tiles:,} tiles of width {width:,}. The limits are {MAX_TILES:,} tiles, a width of"
            f" {MAX_WIDTH:,} and {MAX_VALUES:,} values in all. Use larger tiles, or check that it is not"
            " transposed."
        )
    return tiles, width


def _finite(path: Path, name: str, array: Any, shape: tuple[int, int], dtype: type) -> np.ndarray:
    if array.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: expected numbers in {name}, found {array.dtype}. Save it as float16 or float32."
        )
    if tuple(array.shape[-2:]) not in (shape, shape[1:]) or array.size != shape[0] * shape[1]:
        raise InputError(
            f"{path}: expected {name} of shape {shape}, one row per tile, found {array.shape}. Extract it"
            " again."
        )
    with np.errstate(over="ignore"):
        result: np.ndarray = np.ascontiguousarray(array[()], dtype).reshape(shape)
    if not np.isfinite(result).all():
        raise InputError(
            f"{path} has non-finite {name} (NaN or infinity) in {(~np.isfinite(result)).any(1).sum():,} of "
            f"{shape[0]:,} tiles. Extract it again, in float32 if it overflowed."
        )
    return result


def read_features(file: FeatureFile) -> tuple[Tiles, About]:
    """Validated tiles. float16 stays as it is; other types become float32."""
    path = file.path
    with _opened(path) as (arrays, attributes):
        if attributes.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer slidebench. Upgrade to read it.")
        stored = _features(arrays)
        if stored is None:
            raise InputError(
                f"{path}: expected an array called 'features' or 'feats', found"
                f" {listing(arrays) or 'nothing'}."
            )
        tiles, width = _check_shape(path, tuple(stored.shape))
        features = _finite(
            path, "features", stored, (tiles, width), np.float16 if stored.dtype == np.float16 else np.float32
        )
        embedding = stored.ndim == 1
        coords, colors = (
            (
                _finite(
                    path,
                    name,
                    np.asarray(arrays[name]) if isinstance(arrays[name], list) else arrays[name],
                    (tiles, columns),
                    dtype,
                )
                if arrays.get(name) is not None
                and not embedding
                and not (tiles == 1 and len(arrays[name]) > 1)
                else None
            )
            for name, columns, dtype in (("coords", 2, np.float64), ("colors", 3, np.float32))
        )
    if file.coords and not embedding:
        with _opened(file.coords) as (arrays, more):
            attributes = more | attributes
            if coords is None:
                coords = _finite(file.coords, "coords", arrays["coords"], (tiles, 2), np.float64)
    return Tiles(features, coords, colors), _about(embedding, attributes)


def _about(embedding: bool, attributes: dict[str, Any]) -> About:
    plain: dict[str, Any] = {
        name: (
            value.decode()
            if isinstance(value, bytes)
            else value.item()
            if isinstance(value, np.generic)
            else value
        )
        for name, value in attributes.items()
        if not isinstance(value, np.ndarray)
    }
    microns = plain.get("unit") == "um"
    extent = plain.get("tile_size_um", plain.get("tile_size")) if microns else plain.get("patch_size_level0")
    if extent is None and "patch_size" in plain and "downsample" in attributes:
        # CLAM counts pixels of the level read.
        extent = plain["patch_size"] * float(np.mean(attributes["downsample"]))
    if "target_magnification" in plain and "mpp" not in plain:  # Trident: nominal, with 20× as 0.5 µm/px
        plain |= {"mpp": 10 / float(plain["target_magnification"]), "tile_px": plain.get("patch_size")}
    named = {_ALIASES[name]: plain[name] for name in _ALIASES if name in plain} | plain
    provenance = {name: named[name] for name in PROVENANCE if named.get(name) is not None}
    return About(embedding, provenance, microns, None if extent is None else float(extent))
