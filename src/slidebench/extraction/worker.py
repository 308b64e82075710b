"""Extracting some slides in this process. Others may be at work on the same folders."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout

from mil.encoders.base import Encoder, SlideEncoder, TileEncoder
from mil.encoders.encoding import Encoding
from mil.errors import InputError, count, require_choice, require_number
from mil.features.folders import thumbnail_path
from mil.features.writing import recorded
from mil.files import atomic, digest, slug
from mil.precision import choose_device
from mil.slides.slide import open_slide
from mil.slides.tissue import Tiling
from mil.training.recipe import PRECISIONS
from slidebench.cli import describe
from slidebench.config import Config, build
from slidebench.console import duration, say, status
from slidebench.launch.jobs import slot

_ABANDONED_SECONDS = 3600


class _Stage:
    """One encoder and its folder, which never holds features that were made in two ways."""

    def __init__(self, node: Config, kind: type[Encoder], config: Config, *depends_on: Any) -> None:
        trainer = config["trainer"]
        device = choose_device(trainer["accelerator"], slot())
        encoder = build({key: node[key] for key in node if key != "tiles"}, kind).load()
        self.encoding = Encoding(encoder, device, trainer["precision"], config["batch"])
        steps = digest(encoder.provenance.get("preprocessing"), *depends_on)
        self.facts: Config = {"encoder": str(node["name"])} | encoder.provenance | {"preprocessing": steps}
        self.folder = Path(config["features"], slug(str(node["name"])))
        (self.folder / ".locks").mkdir(parents=True, exist_ok=True)
        for file in self.folder.glob("*.h5"):
            self.made(file.stem)
        for partial in self.folder.glob(".*.partial"):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink(missing_ok=True)

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.h5"

    def made(self, name: str) -> Config | None:
        """What the slide's finished file records."""
        if not self.file(name).exists():
            return None
        facts = recorded(self.file(name))
        for key, value in self.facts.items():
            if facts.get(key) != value:
                raise InputError(
                    f"{self.file(name)} was not made as this command would make it: its {key} is"
                    f" {facts.get(key, 'not recorded')}, not {value}. Features are never mixed, so set"
                    " another dataset.features or encoder.name, or delete that file."
                )
        return facts


class _Worker:
    def __init__(self, config: Config) -> None:
        require_choice("trainer.precision", config["trainer"]["precision"], PRECISIONS)
        if config["batch"] is not None:
            require_number("batch", config["batch"], 1, whole=True)
        node, self.tiling = config["encoder"], Tiling(**config["tiling"])
        self.tiles = _Stage(node.get("tiles", node), TileEncoder, config, asdict(self.tiling))
        self.whole = _Stage(node, SlideEncoder, config, self.tiles.facts) if "tiles" in node else None
        self.encoded, self.started = 0, time.monotonic()

    def rate(self) -> str:
        return f"{self.encoded / (time.monotonic() - self.started):,.1f} tiles/s"

    def _advance(self, tiles: int) -> None:
        self.encoded += tiles

    def extract(self, name: str, path: Path, mpp: float | None, wait: bool) -> str:
        with FileLock(self.tiles.folder / ".locks" / digest(name), timeout=-1 if wait else 0):
            made, outcome = self.tiles.made(name), "finished already"
            if made and (
                made["source"] != _fingerprint(path)
                or abs((mpp or made["slide_mpp"]) / made["slide_mpp"] - 1) > 0.01
            ):
                raise InputError(
                    f"{self.tiles.file(name)} was made at {made['slide_mpp']:g} µm/px from another version of"
                    f" {path}, or with another mpp. It is kept; delete it to extract the slide again."
                )
            if not made:
                outcome = count(self._encode(name, path, mpp), "tile")
            if self.whole:
                tiles = self.tiles.made(name) or {}
                source = digest(tiles["source"], tiles["slide_mpp"])
                if (self.whole.made(name) or {}).get("source") != source:
                    facts = self.tiles.facts | self.whole.facts | {"source": source}
                    self.whole.encoding.embedding(self.tiles.file(name), self.whole.file(name), facts)
                    outcome = "embedded" if made else f"{outcome}, embedded"
        return outcome

    def _encode(self, name: str, path: Path, mpp: float | None) -> int:
        stage = self.tiles
        with open_slide(path) as slide:
            mpp = mpp or slide.mpp()
            grid = self.tiling.grid(slide, stage.facts["tile_px"], stage.facts["mpp"] / mpp)
            with atomic(thumbnail_path(stage.file(name)), durable=False) as temporary:
                grid.preview.save(temporary, "JPEG", quality=85)
            facts = stage.facts | {"slide_mpp": mpp, "source": _fingerprint(path)}
            stage.encoding.tiles(slide, grid, stage.file(name), facts, self._advance)
        return len(grid.coords)


def _fingerprint(path: Path) -> str:
    """Tells a new scan under an old name, without reading gigabytes. A copy keeps it."""
    with path.open("rb") as file:
        return digest(path.stat().st_size, xxhash.xxh3_64_hexdigest(file.read(2**20)))


def extract_share(share: Config) -> dict[str, str]:
    """Extract `share["slides"]`, each an id, a path and maybe a µm/px. Returns why some failed."""
    worker, slides = _Worker(share), share["slides"]
    failures: dict[str, str] = {}
    done = 0

    def line() -> str:
        left = (time.monotonic() - worker.started) * (len(slides) / done - 1) if done else None
        estimate = "" if left is None else f", about {duration(left)} left"
        return f"Encoding: {done:,} of {count(len(slides), 'slide')}, {worker.rate()}{estimate}"

    # A slide that another process holds goes to the back, and is waited for only when nothing else is left.
    queue = [(slide, False) for slide in slides]
    with status(line):
        for (name, path, mpp), wait in queue:
            try:
                outcome = worker.extract(name, Path(path), mpp, wait)
            except Timeout:
                queue.append(((name, path, mpp), True))
                continue
            except Exception as error:  # whatever one slide does, the rest are still worth encoding
                failures[name] = describe(error)
                outcome = f"FAILED. {failures[name]}"
            done += 1
            say(f"[{done}/{len(slides)}] {name}: {outcome}" + f" ({worker.rate()})" * bool(worker.encoded))
    return failures
