"""`slidebench train` goes through `slidebench.sweep`. Hydra comes here only if another sweeper was chosen."""

from mil.errors import InputError
from slidebench.config import Config


def main(config: Config) -> None:
    raise InputError("Sweeps are planned by slidebench's own sweeper. Leave hydra/sweeper as it is.")
