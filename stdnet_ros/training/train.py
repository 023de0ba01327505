"""The training pipeline: fit, export, quantise and validate."""

from dataclasses import asdict
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.evaluation.evaluator import EVAL_MIN_SCORE, evaluate_samples
from stdnet_ros.inference.bundle import WEIGHTS, Bundle, write_bundle
from stdnet_ros.inference.calibration import split_crops
from stdnet_ros.inference.detector import Detector
from stdnet_ros.inference.quantization import quantize_bundle
from stdnet_ros.training.config import TrainConfig
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.export import export_verifier, save_bundle
from stdnet_ros.training.families import create_family
from stdnet_ros.training.trainer import Trainer
from stdnet_ros.training.verifier.train import train_verifier

_VERIFIER_SETTINGS = "seed", "verifier_samples", "verifier_steps", "footage"


def train_model(
    config: TrainConfig,
    data: TrainingData,
    context: DistributedContext,
    output_directory: Path,
    cache_directory: Path | None = None,
    worker_count: int | None = None,
) -> dict[str, Any]:
    """Trains to the end, writes `output_directory`/bundle, and returns the validation metrics."""
    directory, step = output_directory / "bundle", 0
    if config.steps or config.minutes:
        family = create_family(config, data)
        trainer = Trainer(family, data, context, output_directory, cache_directory)
        trainer.run_to_end(worker_count)
        parent, step = family.parent, trainer.step
        if not context.rank:
            _export_detector(trainer, data.classes, directory)
    else:
        parent = Bundle.open(config.start)
        if not context.rank:
            credits = dict.fromkeys([*parent.card.get("credits", ()), *config.credits])
            parent.save(directory, credits=list(credits), metrics={})
    if context.rank:
        return {}
    bundle = _add_verifier(Bundle.open(directory), parent, config, data, context)
    if not data.val:
        return {}
    metrics = evaluate_samples(Detector(directory, min_score=EVAL_MIN_SCORE), data.val)
    bundle.save(directory, metrics={"val": metrics})
    with SummaryWriter(output_directory / "curves") as writer:
        for name, value in metrics.items():
            if isinstance(value, float):
                writer.add_scalar(f"val/{name}", value, step)
    return metrics


def _export_detector(trainer: Trainer, classes: tuple[str, ...], directory: Path) -> None:
    family, config, card = trainer.family, trainer.config, _build_card(trainer, classes)
    bundle = save_bundle(family.model_config, family.export_weights(), card, directory)
    rng = np.random.default_rng(config.seed)
    crops = (crop for _ in count() for crop in trainer.cropper.create_batch(rng, 0, []).images)
    crop_count = min(family.calibration_crop_count, trainer.step * config.batch_size)
    quantize_bundle(bundle, split_crops(bundle, islice(crops, crop_count)), directory)


def _add_verifier(
    bundle: Bundle,
    parent: Bundle | None,
    config: TrainConfig,
    data: TrainingData,
    context: DistributedContext,
) -> Bundle:
    """Adds a new verifier, or else the parent's if the model still detects the same classes."""
    same_task = parent if parent and parent.classes == bundle.classes else None
    entries: dict[str, Any]
    if config.verifier_steps:
        directory = bundle.directory.with_name("verifier")
        files = export_verifier(
            train_verifier(config, data, same_task or bundle, context, directory)
        )
        recipe = {
            name: value for name, value in asdict(config).items() if name in _VERIFIER_SETTINGS
        }
        entries = {"verifier": {}, "verifier_recipe": recipe} | (config.verifier_card or {})
    elif same_task and same_task.verifier:
        files, entries = same_task.read_verifier_files(), {"verifier": same_task.card["verifier"]}
    else:  # a parent's thresholds suit the scores after its verifier
        files, entries = (
            {},
            {"thresholds": asdict(ScoreThresholds())} if parent and parent.verifier else {},
        )
    write_bundle(bundle.directory, bundle.read_all_files() | files, bundle.card | entries)
    return Bundle.open(bundle.directory)


def _build_card(trainer: Trainer, classes: tuple[str, ...]) -> dict[str, Any]:
    config, recipe = trainer.config, trainer.config.get_checkpoint_settings()
    if parent := trainer.family.parent:  # by checksum, since a path may contain a user name
        checksum = parent.card["sha256"][WEIGHTS]
        recipe["start"] = {"sha256": checksum, "recipe": parent.card.get("recipe", {})}
    if config.minutes:
        recipe["steps"] = trainer.step
    return {
        "name": config.name or config.model,
        "classes": classes,
        "min_score": config.min_score,
        "credits": list(dict.fromkeys(trainer.family.credits)),
        "recipe": recipe | {"score_offset": config.score_offset},
    }
