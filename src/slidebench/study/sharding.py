"""Computing a method's distances on a cluster. The jobs fill the cache, which the search then reads."""

import uuid
from pathlib import Path

from mil.errors import InputError, count
from mil.features.bags import Bags, open_cache
from mil.features.store import Entry
from mil.files import read_json, write_json
from retrieval.methods.base import Pipeline
from slidebench.config import Config
from slidebench.console import say
from slidebench.launch.jobs import Failure
from slidebench.launch.pool import Needs
from slidebench.launch.pools import open_pool, pool_class
from slidebench.study.methods import method_of

_NEEDS = Needs(memory=4 * 2**30, cores=8, small=False)


def share_out(node: Config, pipeline: Pipeline, output_dir: Path, accelerator: str) -> None:
    """On one machine there is nothing to do, since the search itself uses every core."""
    if not pool_class().remote or not (pieces := pipeline.method.pieces(pipeline.corpus)):
        return
    pool = open_pool(output_dir, _NEEDS, accelerator)
    file = output_dir / "cache" / "plans" / f"bags-{uuid.uuid4().hex[:12]}.json"
    write_json(file, [entry.to_json() for entry in pipeline.corpus.bags.entries])
    shares = [
        {"node": node, "bags": str(file), "pieces": own} for own in pool.shares(pieces, per_worker=True)
    ]
    say(f"{pipeline.name}: {count(len(pieces), 'block')} of distances in {count(len(shares), 'job')}.")
    for result in pool.run(_compute, shares):
        if isinstance(result, Failure):
            raise InputError(
                f"A job of {pipeline.name} failed: {result.cause} Repeat the command; finished blocks are"
                " kept."
            )


def _compute(share: Config) -> None:
    file, method = Path(share["bags"]), method_of(share["node"])
    bags = Bags(*open_cache(file.parents[1]), [Entry.from_json(fields) for fields in read_json(file)])
    for piece in share["pieces"]:
        method.compute(bags, piece)
