"""Loads the labels of every source, and splits them into training and validation samples."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.errors import StdnetError
from stdnet_ros.evaluation.metrics.coco import EXTRA_SMALL_AREA
from stdnet_ros.inference.frame_buffer import REFERENCE_OFFSET_S
from stdnet_ros.io.annotations.dataset import DatasetSplit, Sample, load_dataset, load_split
from stdnet_ros.io.annotations.types import GroundTruth, is_ignored_class
from stdnet_ros.io.sources import IMAGE_SUFFIXES
from stdnet_ros.training.config import SourceConfig, TrainConfig
from stdnet_ros.training.data.parallel import map_parallel

_SMALL_AREA = 32 * 32  # COCO's limit for small objects
_MAX_CLASSES = 1024


@dataclass(frozen=True, eq=False)
class TrainingData:
    sources: list[tuple[SourceConfig, list[Sample]]]
    val: list[Sample]
    classes: tuple[str, ...]

    @property
    def train(self) -> list[Sample]:
        return [sample for _, samples in self.sources for sample in samples]

    def __str__(self) -> str:
        counts = Counter(name for sample in self.train for name in sample.ground_truth.class_names)
        objects = ", ".join(f"{counts[name]} {name}" for name in self.classes[:12])
        train, val = (
            f"{len(split)} frames of {len({sample.sequence_id for sample in split})} sequences"
            for split in (self.train, self.val)
        )
        notes = f"validating on {val}" if self.val else "no validation data; give --val"
        if count := sum(sample.model_labelled for sample in self.train):
            notes += f"; {count} frames still have a model's pre-labels"
        return f"training on {train} ({objects}{', ...' * (len(self.classes) > 12)}); {notes}"

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.classes).encode())
        for sample in self.train:
            truth = sample.ground_truth
            digest.update(f"{sample.path.name} {sample.frame_number} {truth.class_names}".encode())
            digest.update(truth.boxes.tobytes() + truth.ignored_boxes.tobytes())
        return digest.hexdigest()


def load_training_data(
    config: TrainConfig, path: Path, val_path: Path | None = None
) -> TrainingData:
    """Reads and checks every label. `path` is a dataset, or the root of `config.footage`."""
    if config.footage is None:
        train, val = load_dataset(path)
        sources = [(SourceConfig(labels="tight"), _subsample_split(train))]
    else:
        sources, val = [(source, _load_source(source, path)) for source in config.footage], None
    val = load_split(val_path) if val_path else val
    splits = [*(split for _, split in sources), _subsample_split(val or DatasetSplit([]))]
    ignored = {name.strip() for name in re.split("[,;]", config.ignore)} - {""}
    classes = _list_classes(splits, ignored, config.single_class)
    *groups, val_samples = (
        [_relabel_sample(sample, ignored, config.single_class) for sample in split.samples]
        for split in splits
    )
    samples = [sample for group in groups for sample in group]
    if not val:
        held_out = _select_val_sequences(samples, config.val_share, config.seed)
        val_samples = [sample for sample in samples if sample.sequence_id in held_out]
        groups = [[s for s in group if s.sequence_id not in held_out] for group in groups]
    elif shared := _resolve_paths(samples) & _resolve_paths(val_samples):
        raise StdnetError(f"{min(shared)} is in both the training and the validation data")
    if config.extra_small:
        groups = [[small for s in group if (small := _keep_extra_small(s))] for group in groups]
        val_samples = list(filter(_keep_extra_small, val_samples))
    pairs = [(source, group) for (source, _), group in zip(sources, groups, strict=True)]
    data = TrainingData([pair for pair in pairs if pair[0].share and pair[1]], val_samples, classes)
    if not config.composite_share and not any(s.ground_truth.class_names for s in data.train):
        raise StdnetError(f"{path}: there is no object to train on")
    return data


def _load_source(source: SourceConfig, root: Path) -> DatasetSplit:
    if not (paths := sorted(root.glob(source.files or "."))):
        raise StdnetError(
            f"nothing matches {root / source.files}; --data names the root directory. "
            "To train on your own labels, add --from stdnet-lite"
        )
    splits = map_parallel(partial(_load_path, source), paths, source.files)
    samples = [sample for split in splits for sample in split.samples]
    return DatasetSplit(samples, [name for split in splits for name in split.classes])


def _load_path(source: SourceConfig, path: Path) -> DatasetSplit:
    is_negative = source.labels == "none" or path.suffix.lower() in IMAGE_SUFFIXES
    samples, classes = _subsample_split(load_split(path, allow_unlabelled=is_negative))
    if is_negative:
        return DatasetSplit([replace(sample, ground_truth=GroundTruth()) for sample in samples])
    samples = [_relabel_sample(sample, set(), source.class_name) for sample in samples]
    return DatasetSplit(samples, () if source.class_name else classes)


def _subsample_split(split: DatasetSplit) -> DatasetSplit:
    """Keeps every still, and one frame of a sequence per `REFERENCE_OFFSET_S`."""
    samples, next_numbers = [], Counter[str]()
    for sample in split.samples:
        if not sample.frame_number or sample.frame_number >= next_numbers[sample.sequence_id]:
            samples.append(sample)
            stride = round(REFERENCE_OFFSET_S * sample.frame_rate)
            next_numbers[sample.sequence_id] = sample.frame_number + stride
    return DatasetSplit(samples, split.classes)


def _list_classes(splits: list[DatasetSplit], ignored: set[str], single: str) -> tuple[str, ...]:
    declared = [name for split in splits for name in split.classes]
    used = {n for split in splits for s in split.samples for n in s.ground_truth.class_names}
    if unknown := ignored - used - set(declared):
        raise StdnetError(f"ignore names {min(unknown)!r}, which is not a class of the data")
    names = dict.fromkeys([*declared, *sorted(used, key=lambda n: n.zfill(9 * n.isdigit()))])
    classes = tuple(name for name in names if name not in ignored and not is_ignored_class(name))
    if len(classes) > _MAX_CLASSES:
        raise StdnetError(f"a model may have {_MAX_CLASSES} classes, not {len(classes)}")
    return (single,) if single else classes or ("flying",)


def _resolve_paths(samples: list[Sample]) -> set[Path]:
    return {path.resolve() for path in {sample.path for sample in samples}}


def _select_val_sequences(samples: list[Sample], fraction: float, seed: int) -> set[str]:
    """Selects whole sequences, as adjacent frames are correlated, but never most objects."""
    frame_counts, object_counts = Counter(s.sequence_id for s in samples), Counter[str]()
    for sample in samples:
        object_counts[sample.sequence_id] += len(sample.ground_truth.class_names)
    selected: set[str] = set()
    frames_left, objects_left = fraction * len(samples), max(fraction, 0.5) * object_counts.total()
    for key in np.random.default_rng(seed).permutation(list(frame_counts)).tolist():
        fits = frame_counts[key] < 2 * frames_left or (fraction and not selected)
        if fits and object_counts[key] <= objects_left and len(selected) < len(frame_counts) - 1:
            selected.add(key)
            frames_left -= frame_counts[key]
            objects_left -= object_counts[key]
    return selected


def _relabel_sample(sample: Sample, ignored: set[str], class_name: str) -> Sample:
    truth = sample.ground_truth
    if any(ignore_mask := np.array([name in ignored for name in truth.class_names], bool)):
        truth = truth.select(~ignore_mask, ignore_mask)
    if class_name:
        truth = replace(truth, class_names=(class_name,) * len(truth.class_names))
    return replace(sample, ground_truth=truth)


def _keep_extra_small(sample: Sample) -> Sample | None:
    """Selects by box area (STDnet, section 5.4), and ignores other boxes up to `_SMALL_AREA`."""
    areas = get_sizes(sample.ground_truth.boxes).prod(1).round(6)
    keep_mask = areas <= EXTRA_SMALL_AREA
    truth = sample.ground_truth.select(keep_mask, ~keep_mask & (areas <= _SMALL_AREA))
    return replace(sample, ground_truth=truth) if keep_mask.any() else None
