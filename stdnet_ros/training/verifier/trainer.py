"""Fits the verifier's network to stored samples."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stdnet_ros.models.verifier import VerifierNetwork
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.optimizer import Optimizer
from stdnet_ros.training.verifier.composer import GROUND_LABEL

BATCH_SIZE = 128
_LEARNING_RATE, _WARM_UP_STEPS = 0.004, 100
_CLASS_LOSS_WEIGHT = 0.4
_LABEL_SMOOTHING = 0.01  # keeps the logits finite, so that a track can outvote one frame


class Samples(NamedTuple):
    views: np.ndarray
    labels: np.ndarray


def compute_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    is_flying = (labels != GROUND_LABEL).float()
    targets = is_flying + _LABEL_SMOOTHING * (0.5 - is_flying)
    flying_loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], targets)
    class_losses = functional.cross_entropy(outputs[:, 1:], labels.clamp(min=0), reduction="none")
    return flying_loss + _CLASS_LOSS_WEIGHT * (class_losses * (labels >= 0)).mean()


def run_steps(
    model: VerifierNetwork,
    optimizer: Optimizer,
    context: DistributedContext,
    samples: Samples,
    steps: range,
    seed: int,
) -> Iterator[float]:
    """Runs `steps`, the rest of a schedule that starts at 0, and yields the loss of each."""
    model.train()
    for step in steps:
        rng = np.random.default_rng([seed, step])
        indices = rng.integers(len(samples.labels), size=BATCH_SIZE)
        views = torch.from_numpy(samples.views[indices]).to(context.device)
        labels = torch.from_numpy(samples.labels[indices]).to(context.device)
        views[::2] = views[::2].flip(3)
        views[:8] = views[:8].flip(2)  # the camera may be upside down
        views[8:20] = views[8:20].transpose(2, 3).clone()
        with context.autocast():
            loss = compute_loss(model(views).float(), labels)
        decay = (1 + math.cos(math.pi * step / steps.stop)) / 2
        optimizer.step(loss, _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, decay), context)
        yield loss.item()
