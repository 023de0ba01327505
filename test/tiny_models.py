"""Bundles that are overfitted to one image, in seconds."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch

from stdnet_ros.io.annotations.dataset import Sample
from stdnet_ros.io.annotations.types import GroundTruth
from stdnet_ros.training.config import SourceConfig, load_config
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.data.types import Batch, LabelQuality, make_objects
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.export import save_bundle
from stdnet_ros.training.families import create_family
from stdnet_ros.training.optimizer import Optimizer, compute_learning_rate

CLASSES = "kite", "balloon"
BOXES = np.array([[12.0, 14, 26, 22], [92, 36, 101, 49]])
TRAINING_IMAGE = np.random.default_rng(0).integers(110, 130, (64, 128, 3), np.uint8)
TRAINING_IMAGE[14:22, 12:26], TRAINING_IMAGE[36:49, 92:101] = (30, 30, 160), (255, 230, 170)

SETTINGS = {
    "lite": {"steps": 80, "regions": 8},
    "stdnet": {"steps": 50, "region": 24, "regions": 3, "samples": 8, "learning_rate": 0.0005},
    "tinydet": {"steps": 60, "proposals": 24, "samples": 16, "learning_rate": 0.004},
}


def freeze_batch_statistics(norm, inputs):
    """Stores this batch's statistics, since running means would need a much longer run."""
    if norm.training:
        statistics = torch.var_mean(inputs[0].detach().float(), (0, 2, 3), correction=0)
        norm.eval().running_var, norm.running_mean = statistics


def create_batch(family_name):
    images = [TRAINING_IMAGE]
    if family_name == "lite":
        images = [cv2.merge([cv2.cvtColor(TRAINING_IMAGE, cv2.COLOR_BGR2GRAY)] * 2)]
    if family_name == "tinydet":  # its coarsest batch norm would otherwise see only two values
        images.append(np.random.default_rng(1).integers(256, size=images[0].shape, dtype=np.uint8))
    objects = make_objects(BOXES, LabelQuality.TIGHT, [0, 1]).astype(np.float32)
    return Batch(np.stack(images), objects, [], np.empty(0), np.zeros(len(images), bool), 0)


def train_overfitted_bundle(name, output_directory):
    family_name = "lite" if name == "stdnet-lite" else name.partition("-")[0]
    config = load_config(None, {"model": name, "start": "scratch", **SETTINGS[family_name]})
    ground_truth = GroundTruth(BOXES, CLASSES, (-1, -1))
    sample = Sample(Path("image"), TRAINING_IMAGE.shape[1::-1], ground_truth, "sequence")
    data = TrainingData([(SourceConfig(labels="tight"), [sample])], [], CLASSES)
    family, context, batch = (
        create_family(config, data),
        DistributedContext(),
        create_batch(family_name),
    )
    family.to(context.device, memory_format=torch.channels_last).train()
    optimizer = Optimizer(family.model, config.optimiser, config.weight_decay)
    for step in range(config.steps):
        if step == config.steps - 10:  # the last steps compute what the exported model will
            context = DistributedContext("fp32")
            for norm in family.norms:
                norm.register_forward_pre_hook(freeze_batch_statistics)
        with context.autocast():
            loss = sum(family(batch)[0].values())
        optimizer.step(loss, compute_learning_rate(config, step, step / config.steps), context)
    model_config = family.model_config
    if family_name == "stdnet":  # fewer regions and proposals make the tests faster
        model_config = replace(
            model_config,
            geometry=replace(model_config.geometry, regions=6),
            layout=replace(model_config.layout, proposals=12),
        )
    card = {"name": name, "classes": CLASSES, "min_score": 0.05}
    save_bundle(model_config, family.export_weights(), card, output_directory)
