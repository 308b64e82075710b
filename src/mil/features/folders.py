"""Finding each slide's feature file in a folder, however it is nested."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from mil.cohort.values import FEATURE_SUFFIXES, slide_name
from mil.errors import InputError, listing
from mil.features.formats import FeatureFile, kind

# Trident prefixes its folders.
_PREFIXES = ("", "features_", "slide_features_")


@dataclass
class _Leaf:
    """The files of one folder."""

    folder: Path
    files: dict[str, Path] = field(default_factory=dict)

    def kind(self) -> str:
        return next(filter(None, map(kind, list(self.files.values())[:5])), "tiles")

    def rank(self) -> tuple[int, int]:
        return len(self.folder.parts), _preference(next(iter(self.files.values())))


def _preference(path: Path) -> int:
    return FEATURE_SUFFIXES.index(path.suffix.lower())


def _leaves(root: Path) -> list[_Leaf]:
    leaves, seen = [], set()
    for parent, folders, names in os.walk(root, followlinks=True):
        leaf = _Leaf(Path(parent))
        if (real := leaf.folder.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        for name in sorted(names):
            if name.lower().endswith(FEATURE_SUFFIXES) and not name.startswith("."):
                path = leaf.folder / name
                other = leaf.files.setdefault(slide_name(name), path)
                if other is not path and _preference(other) == _preference(path):
                    raise InputError(f"{other} and {path} are both features of one slide. Keep one.")
                leaf.files[slide_name(name)] = min(other, path, key=_preference)
        if leaf.files:
            leaves.append(leaf)
    return sorted(leaves, key=_Leaf.rank)


def subfolder(root: Path, name: str) -> Path:
    """Where the features of the encoder `name` are, or would be."""
    return next((path for prefix in _PREFIXES if (path := root / f"{prefix}{name}").is_dir()), root / name)


def thumbnail_path(feature_file: Path) -> Path:
    """Where `extract` puts the picture of a file's tiles."""
    return feature_file.parent / "thumbnails" / f"{feature_file.stem}.jpg"


def feature_files(path: Path, coords: Path | None = None) -> dict[str, FeatureFile]:
    """By slide id, from one file or a folder of them."""
    if path.is_file():
        return {slide_name(path.name): FeatureFile(path, coords if coords and coords.is_file() else None)}
    folder = FeatureFolder(path, coords)
    return {name: folder.file(name) for name in folder.names()}


def embedding_folders(root: Path) -> list[str]:
    """The names under which `subfolder` finds slide embeddings."""
    leaves = [leaf for leaf in _leaves(root) if leaf.folder.parent == root]
    return [leaf.folder.name.removeprefix(_PREFIXES[-1]) for leaf in leaves if leaf.kind() == "embedding"]


class FeatureFolder:
    """One set of features. Other sets nested in it, such as slide embeddings beside tiles, are left alone."""

    def __init__(self, root: Path, coords: Path | None = None) -> None:
        for folder in filter(None, (root, coords)):
            if not folder.is_dir():
                raise InputError(
                    f"The feature folder {folder} does not exist. Check the path, or extract features first."
                )
        self.root, self.coords = root, coords
        by_kind = defaultdict(list)
        for leaf in _leaves(root):
            by_kind[leaf.kind()].append(leaf)
        own = [leaf for leaf in by_kind["embedding"] if leaf.folder == root]
        self.embeddings = bool(own or not by_kind["tiles"])
        self._paths = self._one_set(by_kind["embedding" if self.embeddings else "tiles"])
        if not self._paths:
            raise InputError(
                f"{root} holds no feature files. Expected a .h5, .pt or .npy file for each slide."
            )
        self._coords = {
            name.removesuffix("_patches"): path
            for leaf in (_leaves(coords) if coords else by_kind["coords"])
            for name, path in leaf.files.items()
        }
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in self._paths:
            self._folded[name.casefold()].append(name)

    def _one_set(self, leaves: list[_Leaf]) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        ranks: dict[str, tuple[int, int]] = {}
        for leaf in leaves:
            twin = next((name for name in leaf.files if name in paths), None)
            if twin is None:
                paths |= leaf.files
                ranks |= dict.fromkeys(leaf.files, leaf.rank())
            elif ranks[twin] == leaf.rank():
                raise InputError(
                    f"{self.root} has two files for slide {twin}: in"
                    f" {listing([paths[twin].parent, leaf.folder], 2, ' and ')}. Choose one folder with"
                    " dataset.features or encoder, or remove the copy."
                )
        return paths

    def names(self) -> list[str]:
        return sorted(self._paths)

    def name_of(self, slide_id: str) -> str | None:
        """The file's own spelling of an id, which may have a folder before it or other letter case."""
        for name in (slide_id, slide_id.replace("\\", "/").rpartition("/")[2]):
            if name in self._paths:
                return name
            if len(matches := self._folded.get(name.casefold(), [])) == 1:
                return matches[0]
        return None

    def file(self, name: str) -> FeatureFile:
        return FeatureFile(self._paths[name], self._coords.get(name))
