"""`slidebench cache`: list or delete what can be computed again. Runs and reports are never touched."""

import shutil

from mil.errors import InputError, require_choice
from slidebench import runs
from slidebench.cache import gate, in_use, is_locked
from slidebench.config import Config, path
from slidebench.console import say

_PARTS = {
    "store": "packed copies of feature files",
    "derived": "graphs, barcodes, distances and neighbour lists",
    "plans": "what each job was told to do",
    "demo": "the synthetic cohort",
}


def main(config: Config) -> None:
    output_dir = path(config["output_dir"], "output_dir", "multirun")
    cache, clear = output_dir / "cache", config["clear"]
    parts = list(_PARTS) if clear is True else clear if isinstance(clear, list) else [clear] * bool(clear)
    for part in parts:
        require_choice("clear", part, _PARTS)
    if parts and (cache / ".users").is_dir():  # only a cache that slidebench made
        with gate(cache):
            unfinished = (folder for folder, done in runs.folders(output_dir / "runs") if not done)
            if in_use(cache) or any(is_locked(folder / runs.LOCK) for folder in unfinished):
                raise InputError(
                    f"{cache} is in use by another command, so nothing was deleted. Try again when that ends."
                )
            for part in filter(lambda part: (cache / part).exists(), parts):
                # Out of sight first, so that a kill cannot leave half of it looking whole.
                shutil.rmtree(cache / ".deleted", ignore_errors=True)
                shutil.rmtree((cache / part).rename(cache / ".deleted"))
    for part, meaning in _PARTS.items():
        size = sum(file.stat().st_size for file in (cache / part).rglob("*") if file.is_file())
        say(f"{part:<8}{size / 1e6:>12,.1f} MB  {meaning}")
    if not parts:
        say(f"These are in {cache}. Delete them with clear=true, or some with 'clear=[store,plans]'.")
