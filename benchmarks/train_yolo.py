"""Trains YOLO26n-p2 on stdnet-lite's crops, with its optimiser. The same command resumes.

python benchmarks/train_yolo.py DATA --out RUN --minutes 90
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from yolo import YoloP2

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.training.config import TrainConfig, load_config
from stdnet_ros.training.data.dataset import TrainingData, load_training_data
from stdnet_ros.training.data.types import BOX, INDEX, LOOSE_BOX_SCALE, QUALITY, Batch, LabelQuality
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.families import LiteTraining
from stdnet_ros.training.trainer import Trainer

MOSAIC_COUNT = 6  # of four crops each
# The batch has spare crops, because YOLO's loss cannot ignore an object.
SETTINGS = {"batch_size": 32, "learning_rate": 0.004, "near_share": 0.1, "mined_share": 0.0}


class YoloTraining(LiteTraining):
    """Keeps stdnet-lite's crops, and replaces its model and loss."""

    def __init__(self, config: TrainConfig, data: TrainingData) -> None:
        super().__init__(config, data)
        self.model = YoloP2()

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        side, objects = self.config.crop, batch.objects
        rejected = objects[objects[:, QUALITY] == LabelQuality.IGNORED, INDEX]
        usable = np.setdiff1d(np.arange(len(batch.images)), rejected)
        selected = np.resize(usable, 4 * MOSAIC_COUNT)
        images = batch.images[selected]
        no_reference = np.arange(len(images)) % 8 < 3  # it must also detect in a single frame
        images[no_reference] = images[no_reference][..., [0, 0]]
        mosaics = images.reshape(-1, 2, 2, side, side, 2).swapaxes(2, 3)

        tiles, rows = np.nonzero(selected[:, None] == objects[:, INDEX])
        boxes = objects[rows, BOX].clip(0, side)
        scales = np.where(objects[rows, QUALITY] == LabelQuality.LOOSE, LOOSE_BOX_SCALE, 1)
        centres = get_centres(boxes) + side * np.column_stack([tiles % 2, tiles // 2 % 2])
        targets = np.hstack([centres, get_sizes(boxes) * scales[:, None]]) / (2 * side)
        is_visible = (get_sizes(boxes) > 0).all(1)
        losses = self.model.compute_losses(
            torch.tensor(mosaics.reshape(-1, 2 * side, 2 * side, 2)),
            torch.tensor(tiles[is_visible] // 4),
            torch.tensor(targets[is_visible], dtype=torch.float32),
        )
        return dict(zip(("box", "score", "sides"), losses, strict=True)), torch.empty(0, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--cache", type=Path, help="Frame cache directory. Default: OUT/cache.")
    arguments = parser.parse_args()
    config = load_config("stdnet-lite", SETTINGS | {"minutes": arguments.minutes})
    data = load_training_data(config, arguments.data)
    with DistributedContext() as context:
        family = YoloTraining(config, data)
        Trainer(family, data, context, arguments.out, arguments.cache).run_to_end()


if __name__ == "__main__":
    main()
