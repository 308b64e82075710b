"""Sharing slides out among a launcher's jobs, and gathering what failed."""

from pathlib import Path

import pandas as pd

from mil.csvfile import write_csv
from mil.errors import InputError, bullets, count
from mil.files import slug
from slidebench.config import Config
from slidebench.extraction.resolution import overrides
from slidebench.launch.jobs import Failure
from slidebench.launch.pool import Needs
from slidebench.launch.pools import open_pool

_NEEDS = Needs(memory=12 * 2**30, cores=8, small=False)


def extract(config: Config, slides: dict[str, Path], features: Path, output_dir: Path) -> Path:
    """Encode the slides into a subfolder of `features`, and return it."""
    node = config["encoder"]
    if "_target_" not in node:
        raise InputError("Choose the model that encodes the tiles, such as encoder=resnet50.")
    mpp = overrides(config, slides)
    for part in (node, node.get("tiles", {})):
        if part.get("weights") is not None:
            part["weights"] = str(Path(str(part["weights"])).expanduser().absolute())
    from slidebench.extraction.worker import extract_share

    settings = {key: config[key] for key in ("encoder", "tiling", "trainer", "batch")} | {
        "features": str(features)
    }
    pool = open_pool(output_dir, _NEEDS, config["trainer"]["accelerator"])
    shares = pool.shares([(name, str(path), mpp.get(name)) for name, path in slides.items()], per_worker=True)
    failures: dict[str, str] = {}
    for share, result in zip(shares, pool.run(extract_share, [settings | {"slides": s} for s in shares])):
        if isinstance(result, Failure) and len(shares) == 1:
            raise InputError(result.cause)
        unfinished = [
            name for name, _, _ in share if not (features / slug(node["name"]) / f"{name}.h5").exists()
        ]
        failures |= dict.fromkeys(unfinished, result.cause) if isinstance(result, Failure) else result
    report = output_dir / f"extract-failures-{slug(node['name'])}.csv"
    report.unlink(missing_ok=True)
    if failures:
        write_csv(report, pd.DataFrame(failures.items(), columns=["slide_id", "reason"]))
        reasons = bullets(f"{name}: {reason}" for name, reason in failures.items())
        raise InputError(
            f"{len(failures):,} of {count(len(slides), 'slide')} failed; the rest are in "
            f"{features / slug(node['name'])}. All are listed in {report}.{reasons}"
        )
    return features / slug(node["name"])
