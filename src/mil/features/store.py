"""The packed store: every feature file validated, copied once, and then memory-mapped by all jobs.

A store is a folder of segments. `<id>.bin` holds bags end to end, and `<id>.json`, written after it,
says which source file each one came from. Bags are addressed by content, so cohorts that overlap
share them, and changing one file repacks one file.
"""

import io
import mmap
import shutil
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from filelock import FileLock

from mil.errors import InputError, bullets, count
from mil.features.formats import About, FeatureFile, read_features
from mil.features.tiles import Tiles
from mil.files import atomic, digest, read_json, write_json

SEGMENT_BYTES = 2**30  # the most work that an interruption loses
_ALIGNMENT = 64


@dataclass(frozen=True)
class Entry:
    """Where a bag is in the store, and what it is."""

    digest: str
    features_digest: str
    segment: str
    offset: int
    tiles: int
    width: int
    dtype: str
    has_coords: bool
    has_colors: bool
    about: About

    def parts(self) -> list[tuple[str, str, int]]:
        """Name, type and columns of each array, in the order stored (widest type first, for alignment)."""
        return [
            *[("coords", "<f8", 2)] * self.has_coords,
            *[("colors", "<f4", 3)] * self.has_colors,
            ("features", self.dtype, self.width),
        ]

    def size(self) -> int:
        return self.tiles * sum(int(dtype[2:]) * columns for _, dtype, columns in self.parts())

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"about": vars(self.about)}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Entry":
        fields = fields | {"about": About(**fields["about"])}
        return Entry(**fields)


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_source: dict[str, Entry] = {}
        self._by_content: dict[str, Entry] = {}
        self._manifests: set[Path] = set()

    def read(self, entry: Entry) -> Tiles:
        """Map one bag. The mapping ends with its arrays, so memory use does not grow with the cohort."""
        start = entry.offset % mmap.ALLOCATIONGRANULARITY
        with io.FileIO(f"{self.root}/{entry.segment}.bin") as file:
            view = mmap.mmap(
                file.fileno(), start + entry.size(), offset=entry.offset - start, access=mmap.ACCESS_COPY
            )
        arrays = {}
        for name, dtype, columns in entry.parts():
            arrays[name] = np.ndarray((entry.tiles, columns), dtype, view, start)
            start += arrays[name].nbytes
        return Tiles(**arrays, digest=entry.digest)

    def copied(self, entries: Sequence[Entry], root: Path) -> "Store":
        """A store at `root`, such as on a node's own disk, that holds these bags. Segments never change."""
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(root / ".lock"):
            for name in {f"{entry.segment}.bin" for entry in entries} - {
                path.name for path in root.iterdir()
            }:
                with atomic(root / name) as temporary:
                    shutil.copyfile(self.root / name, temporary)
        return Store(root)

    def add(self, files: Sequence[FeatureFile], advance: Callable[[], None] = lambda: None) -> list[Entry]:
        """Pack the files that are new or changed. Every bad file is named in one error."""
        self.root.mkdir(parents=True, exist_ok=True)
        signatures = [_signature(file) for file in files]
        problems: list[str] = []
        with FileLock(self.root / ".lock"):
            self._catch_up()
            waiting = deque(pair for pair in zip(signatures, files) if pair[0] not in self._by_source)
            while waiting:
                self._pack_segment(waiting, problems, advance)
        if problems:
            raise InputError(f"{count(len(problems), 'feature file')} cannot be used:{bullets(problems)}")
        return [self._by_source[signature] for signature in signatures]

    def _catch_up(self) -> None:
        """Learn what other processes have packed, and clear what a killed one left."""
        for partial in self.root.glob(".*.partial"):
            partial.unlink()
        sizes = {path.stem: path.stat().st_size for path in self.root.glob("*.bin")}
        for manifest in sorted(set(self.root.glob("*.json")) - self._manifests):
            self._manifests.add(manifest)
            for signature, fields in read_json(manifest).items():
                entry = Entry.from_json(fields)
                if entry.offset + entry.size() <= sizes.get(entry.segment, 0):
                    self._by_source[signature] = self._by_content[entry.digest] = entry

    def _pack_segment(
        self, waiting: deque[tuple[str, FeatureFile]], problems: list[str], advance: Callable[[], None]
    ) -> None:
        segment = uuid.uuid4().hex[:16]
        by_source, by_content = {}, dict(self._by_content)
        with atomic(self.root / f"{segment}.bin") as temporary, temporary.open("wb") as output:
            while waiting and output.tell() < SEGMENT_BYTES:
                signature, file = waiting.popleft()
                try:
                    by_source[signature] = _append(output, segment, file, by_content)
                except InputError as error:
                    problems.append(str(error))
                advance()
        write_json(self.root / f"{segment}.json", {key: entry.to_json() for key, entry in by_source.items()})
        self._manifests.add(self.root / f"{segment}.json")
        self._by_source |= by_source
        self._by_content = by_content


def _append(output: BinaryIO, segment: str, file: FeatureFile, known: dict[str, Entry]) -> Entry:
    tiles, about = read_features(file)
    features = tiles.features_digest()
    extras = [
        None if part is None else xxhash.xxh3_128_hexdigest(part.data)
        for part in (tiles.coords, tiles.colors)
    ]
    content = digest(features, extras)
    twin = known.get(content)
    entry = known[content] = Entry(
        content,
        features,
        twin.segment if twin else segment,
        twin.offset if twin else output.tell(),
        *(len(tiles), tiles.features.shape[1], tiles.features.dtype.str),
        *(tiles.coords is not None, tiles.colors is not None, about),
    )
    if twin is None:
        for name, _, _ in entry.parts():
            output.write(getattr(tiles, name).data)
        output.write(bytes(-output.tell() % _ALIGNMENT))
    return entry


def _signature(file: FeatureFile) -> str:
    """Changes whenever the file may have. The change time catches a copy that kept size and date."""
    try:
        stats = [path.stat() for path in (file.path, file.coords) if path]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Restore it.") from error
    return digest(
        str(file.path.absolute()), [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in stats]
    )
