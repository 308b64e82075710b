"""Finding the slides in a folder, however it is nested."""

import os
from collections import defaultdict
from pathlib import Path

from mil.cohort.values import IMAGE_SUFFIXES, SLIDE_SUFFIXES, slide_name
from mil.errors import InputError, bullets, listing

SUFFIXES = (*SLIDE_SUFFIXES, ".dcm", *IMAGE_SUFFIXES)


def find_slides(root: Path, ignored: Path | None = None) -> dict[str, Path]:
    """The file to open for each slide id, in `root` (a folder or one file) but not under `ignored`."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path; it is read from {Path.cwd()}.")
    found = [(slide_name(root.name), root)] if root.is_file() else []
    seen = {ignored.resolve()} - {root.resolve()} if ignored else set()
    for parent, folders, names in os.walk(root, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += _slides_among([Path(parent, name) for name in sorted(names) if not name.startswith(".")])
    if not found:
        raise InputError(f"{root} holds no slides. Expected files ending in {listing(SUFFIXES, 30)}.")
    by_id = defaultdict(list)
    for name, path in found:
        by_id[name.casefold()].append(path)
    if clashes := [listing(paths, separator=" and ") for paths in by_id.values() if len(paths) > 1]:
        raise InputError(f"These slides would share a feature file. Rename or move one.{bullets(clashes)}")
    return dict(sorted(found))


def _slides_among(files: list[Path]) -> list[tuple[str, Path]]:
    suffixes = {file.suffix.lower() for file in files}
    parts = {".dcm", *([".jpg"] if suffixes & {".vms", ".vmu"} else [])}  # Hamamatsu's JPEGs are one slide's
    found = [(slide_name(file.name), file) for file in files if file.suffix.lower() in set(SUFFIXES) - parts]
    series: dict[str, Path] = {}
    for file in files:
        if file.suffix.lower() == ".dcm":
            series.setdefault(_series(file), file)
    if len(series) > 1:
        series.pop("", None)  # such as a label image, which OpenSlide opens only through its slide
    alone = len(series) == 1 and not found
    return found + [(slide_name(file.parent.name if alone else file.name), file) for file in series.values()]


def _series(file: Path) -> str:
    import openslide

    try:
        with openslide.OpenSlide(file) as slide:
            return str(slide.properties.get("dicom.SeriesInstanceUID", ""))
    except openslide.OpenSlideError:
        return ""
