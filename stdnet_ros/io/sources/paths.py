"""Names and lists input files."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from stdnet_ros.errors import StdnetError

_BAG_SUFFIXES = ".mcap", ".db3", ".bag", ".mcap.zstd", ".db3.zstd"


def check_exists(path: Path) -> None:
    if not path.exists():
        raise StdnetError(f"{path}: no such file or directory")


def get_input_name(path: Path) -> str:
    """Returns the name that an input's result and label files start with."""
    return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".zstd")).stem


def sort_names(names: Iterable[str]) -> list[str]:
    """Sorts file names by the values of their numbers: 2 before 10, and 1.15 before 1.2.

    The digits after a point are a counter, as in 1.9 and 1.10, if some end in 0 and none start
    with 0.
    """
    stems = {name: re.sub(r"(\.[a-z]\w*)+$", "", name.lower()) for name in names}
    fractions = set(re.findall(r"\d[.,](\d\d+)", " ".join(stems.values())))
    is_counter = any(text[-1] == "0" for text in fractions) and all(t[0] != "0" for t in fractions)

    def pad_number(match: re.Match) -> str:
        pad_fraction = str.rjust if is_counter else str.ljust
        return match[1].zfill(24) + pad_fraction(match[2] or "", 24, "0")

    pattern = re.compile(r"(\d+)(?:[.,](\d+))?")
    return sorted(stems, key=lambda name: (pattern.sub(pad_number, stems[name]), name.lower()))


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    names = [path.name for path in directory.iterdir() if not path.name.startswith(".")]
    names = [name for name in names if name.lower().endswith(tuple(suffixes))]
    return [directory / name for name in sort_names(names)]


def find_children(directory: Path, pattern: str) -> list[Path]:
    """Returns the entries of `directory` whose names match `pattern`, in any case."""
    children = directory.iterdir() if directory.is_dir() else ()
    return sorted(path for path in children if re.fullmatch(pattern, path.name, re.IGNORECASE))


def list_tree(directory: Path) -> list[Path]:
    """Returns the files below `directory`, except hidden ones."""
    files = []
    for parent, children, names in os.walk(directory, followlinks=True):
        children[:] = [name for name in children if not name.startswith((".", "__MACOSX"))]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def get_single_path(paths: Sequence[Path]) -> Path:
    if len(paths) > 1:
        raise StdnetError(f"both {paths[0]} and {paths[1]} match; pass the one to use")
    return paths[0]


def list_bag_files(path: Path) -> list[Path]:
    """Returns the storage files of a bag in order, or [] if `path` is not a bag."""
    if not path.is_dir():
        return [path] if path.name.lower().endswith(_BAG_SUFFIXES) else []
    files = list_files(path, _BAG_SUFFIXES)
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    if len({re.sub(r"(_\d+)?\.\w+(\.zstd)?$", "", file.name) for file in files}) > 1:
        raise StdnetError(f"{path} contains several bags; pass each as a separate input")
    return files
