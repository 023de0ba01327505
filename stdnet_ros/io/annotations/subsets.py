"""Lists the files of the subsets that a YOLO data.yaml or an image list names."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.formats import read_image_list
from stdnet_ros.io.annotations.types import LabelSchema
from stdnet_ros.io.annotations.yolo import read_data_yaml
from stdnet_ros.io.sources import IMAGE_SUFFIXES
from stdnet_ros.io.sources.paths import list_tree

VAL_PATTERN = "val|valid|validation"


class Subset(NamedTuple):
    name: str
    files: list[Path]  # images, and any label files beside them
    is_complete: bool  # whether `files` are whole directories


def read_subsets(path: Path) -> tuple[Subset, Subset | None, LabelSchema]:
    """Returns the training subset, any validation subset and the schema of a data.yaml.

    Its `path` entry often comes from another machine, so its own directory is searched too.
    """
    values, schema = read_data_yaml(path)
    roots = [path.parent / str(values.get("path", "")).replace("\\", "/"), path.parent]
    val = next((values[key] for key in VAL_PATTERN.split("|") if values.get(key)), None)
    lists = [value for value in values.values() if str(value).endswith(".txt") and value != val]
    if not (train := values.get("train") or (lists[0] if len(lists) == 1 else None)):
        raise StdnetError(f"{path}: 'train' is missing")

    def list_entries(entries: object) -> Subset:
        names = list(map(str, entries if isinstance(entries, list) else [entries]))
        return list_subset(path, names, roots)

    has_val = val not in (None, train, "null", "~")
    return list_entries(train), list_entries(val) if has_val else None, schema


def list_subset(path: Path, entries: list[str], roots: list[Path]) -> Subset:
    """Expands the directories, images and image lists that the file `path` names."""
    files, is_complete = [], True
    for entry in entries:
        target = _resolve_entry(path, PurePosixPath(entry.replace("\\", "/")), roots)
        if target.is_dir():
            files += list_tree(target)
            continue
        images, is_complete = [target], False
        if target.suffix.lower() not in IMAGE_SUFFIXES:
            names = read_image_list(target)
            images = [_resolve_entry(target, name, [target.parent, *roots]) for name in names]
        files += [*images, *filter(Path.exists, (image.with_suffix(".txt") for image in images))]
    return Subset(entries[0], list(dict.fromkeys(files)), is_complete)


def _resolve_entry(location: Path, entry: PurePosixPath, roots: list[Path]) -> Path:
    """Drops leading directories that do not exist: CVAT's `data/`, or another machine's."""
    parts = entry.parts
    tails = [parts[start:] for start in range(max(len(parts) - 1, 1))]
    tails += [parts[1:]] * (parts[:1] in [("..",), ("data",)] and len(parts) == 2)
    paths = (root.joinpath(*tail) for tail in tails for root in roots)
    if not (path := next(filter(Path.exists, paths), None)):
        raise StdnetError(f"{location}: {entry} does not exist")
    return path
