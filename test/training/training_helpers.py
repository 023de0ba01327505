"""Small datasets and configurations for the training tests."""

import threading

import cv2
import numpy as np

from stdnet_ros.training.config import load_config
from stdnet_ros.training.data.dataset import load_training_data
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.families import create_family
from stdnet_ros.training.trainer import Trainer

FEW_ASSETS = {"landscapes": 2, "ground_share": 0.5, "grounds": 3, "airframes": 20}
MAIN_PROCESS_LOCK = threading.Lock()


def is_lock_held(_job):
    return MAIN_PROCESS_LOCK.locked()


def write_squares(directory, class_names=("warm", "cold")):
    """Writes 10 sequences of 4 stills with YOLO labels: a bright and a dark square in each."""
    rng = np.random.default_rng(0)
    (directory / "classes.txt").write_text("\n".join(class_names))
    for index in range(40):
        image, rows = rng.integers(120, 136, (96, 128), np.uint8), []
        for class_id, left in enumerate(rng.permutation([0, 64])):
            x, y, side = rng.integers([left + 4, 4, 8], [left + 44, 76, 16])
            image[y : y + side, x : x + side] = 20 if class_id else 240
            box = np.divide([x + side / 2, y + side / 2, side, side], [128, 96] * 2)
            rows.append([class_id, *box])
        cv2.imwrite(str(directory / f"day{index // 4}_{index:03}.png"), image)
        np.savetxt(directory / f"day{index // 4}_{index:03}.txt", rows)
    return directory


def make_config(recipe=None, **overrides):
    return load_config(recipe, {"start": "scratch", "steps": 2, "val_share": 0} | overrides)


def create_trainer(config, data_path, directory, precision="auto"):
    data = load_training_data(config, data_path)
    return Trainer(create_family(config, data), data, DistributedContext(precision), directory)


def create_batch(trainer, step=0, mined=()):
    return trainer.cropper.create_batch(np.random.default_rng(step), step, list(mined))
