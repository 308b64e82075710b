"""Writing files whole, and naming things by their content."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds.

    `durable` also waits for the disk, so that the file is whole after a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    except Exception as error:
        for link in (error, error.__context__):  # torch.save wraps the disk's error in its own
            if isinstance(link, OSError) and link.errno and link.filename in (None, str(temporary)):
                link.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with atomic(path, durable) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, indent: int | None = None, durable: bool = True) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n", durable)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def digest(*values: Any) -> str:
    """Sixteen hex digits that stand for these JSON values."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


def slug(text: str) -> str:
    """A readable file name that cannot leave its folder."""
    return re.sub(r"[^\w.-]+", "_", text).strip("._")[:60] or "_"
