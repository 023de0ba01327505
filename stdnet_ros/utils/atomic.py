"""Atomic replacement of output files and directories."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary file path, which is renamed to `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def stage_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary directory, whose entry `path.name` replaces `path` after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as staging_directory:
        yield Path(staging_directory)
        if path.is_dir():
            path.rename(Path(staging_directory, f"old-{path.name}"))
        Path(staging_directory, path.name).replace(path)
