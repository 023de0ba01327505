"""Everything in training that depends on the model family."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.utils import parametrize

from stdnet_ros.core.boxes import contains_points, get_centres, get_sizes
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.bundle import WEIGHTS, Bundle
from stdnet_ros.inference.model_config import ARCHITECTURES, InputConfig
from stdnet_ros.inference.pipelines.pyramid import MAX_OBJECT_SIDE
from stdnet_ros.models import build_model
from stdnet_ros.training import pretrained
from stdnet_ros.training.anchors import fit_anchors
from stdnet_ros.training.config import IMAGENET, SCRATCH, TrainConfig
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.data.types import Batch
from stdnet_ros.training.losses.lite import compute_lite_losses
from stdnet_ros.training.losses.two_stage import compute_stdnet_losses, compute_tinydet_losses

_BATCH_NORM_MOMENTUM = 0.04
_CROWD_NMS_IOU = 0.45


class TrainingFamily(nn.Module, ABC):
    """Builds `model` for the data, loads its initial weights, and computes its losses."""

    output_layer = "head.answer."
    class_agnostic_outputs = 0  # leading outputs of `output_layer` that suit any classes
    calibration_crop_count = 24

    def __init__(self, config: TrainConfig, data: TrainingData) -> None:
        super().__init__()
        self.config, self.credits = config, list(config.credits)
        self.parent = None if config.start in (IMAGENET, SCRATCH) else Bundle.open(config.start)
        base_config = self.parent.config if self.parent else ARCHITECTURES[config.model]
        self.model_config = self.fit_model_config(base_config, data)
        torch.manual_seed(config.seed)
        self.model: Any = build_model(self.model_config, len(data.classes))
        if self.parent:
            state, same_classes = self.model.state_dict(), self.parent.classes == data.classes
            for name, tensor in load(self.parent.read_file(WEIGHTS)).items():
                if same_classes or not name.startswith(self.output_layer):
                    state[name].copy_(tensor)
                else:
                    count = self.class_agnostic_outputs
                    state[name][:count] = tensor[:count]
            self.credits += self.parent.card.get("credits", ())
        elif config.start == IMAGENET:
            self.credits.append(self.load_backbone())
        self.norms = [m for m in self.model.modules() if isinstance(m, nn.BatchNorm2d)]
        for norm in self.norms:
            norm.momentum = _BATCH_NORM_MOMENTUM

    @abstractmethod
    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        """Returns the losses by name, and the (N, 4) crop, x, y and score of background boxes."""

    @abstractmethod
    def fit_model_config(self, base: Any, data: TrainingData) -> Any:
        """Adapts the `ModelConfig` `base` to `data`."""

    def load_backbone(self) -> str:
        """Loads ImageNet weights, and returns their credit."""
        raise StdnetError(f"{self.config.model} cannot start from {IMAGENET}")

    def get_batch_shape(self, step: int) -> tuple[int, int]:
        """Returns the crop count and the crop side in pixels."""
        return self.config.batch_size, self.config.crop

    def get_frame_scale(self, size: tuple[int, int]) -> float:
        """Returns the factor by which inference resizes a frame of `size`."""
        return 1.0

    def sample_pyramid_level(self, rng: Generator, object_size: float | None) -> tuple[int, float]:
        """Returns an image pyramid level's downscale factor and its minimum object size."""
        return 1, 0.0

    def export_weights(self) -> dict[str, Tensor]:
        return {name: t.to("cpu", copy=True) for name, t in self.model.state_dict().items()}


class _DetailAndChange(nn.Module):
    """Parametrises the stem as filters of high-pass detail and of the frame difference.

    Both signals are small compared with the brightness that the two frames share.
    """

    def forward(self, weight: Tensor) -> Tensor:
        detail, change = weight[:, :1], 0.5 * weight[:, 1:]
        detail = detail - 0.9 * detail.mean((2, 3), keepdim=True)
        return torch.cat([detail + change, -change], dim=1) / 8  # a faint object gives about 1


class LiteTraining(TrainingFamily):
    output_layer, class_agnostic_outputs = "late.head.2.", 5  # the score and the box
    calibration_crop_count = 1024

    def __init__(self, config: TrainConfig, data: TrainingData) -> None:
        if config.shorter_side:
            raise StdnetError(f"{config.model} does not resize frames; shorter_side must be 0")
        super().__init__(config, data)
        stem = self.model.early.stem
        if self.parent:  # inverts both steps of the export, which thus starts equal to the parent
            self.model.late.head[2].bias.data[0] -= config.score_offset
            current, reference = (8 * stem.weight.detach()).chunk(2, dim=1)
            detail = current + reference + 9 * (current + reference).mean((2, 3), keepdim=True)
            stem.weight.data.copy_(torch.cat([detail, -2 * reference], dim=1))
        parametrize.register_parametrization(stem, "weight", _DetailAndChange())

    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        return compute_lite_losses(self.model, batch, self.config)

    def fit_model_config(self, base: Any, data: TrainingData) -> Any:
        has_motion = any(sample.frame_number > 1 or sample.reference_path for sample in data.train)
        frames = InputConfig()
        if not (has_motion or self.config.composite_share):
            frames = frames.without_motion()
        # Only tight boxes give object sizes, so they must be most of the data.
        if sum(s.share if s.labels == "tight" else -s.share for s, _ in data.sources) <= 0:
            return replace(base, input=frames)
        boxes = [sample.ground_truth.boxes for sample in data.train]
        sizes = get_sizes(np.vstack(boxes)).max(1)
        # A large object has several peaks, on several levels.
        regions = np.clip(3 * np.percentile(list(map(len, boxes)), 99), base.geometry.regions, 1024)
        nested_count = sum((contains_points(b, get_centres(b)).sum(0) > 1).sum() for b in boxes)
        overlap = _CROWD_NMS_IOU if nested_count > 0.01 * len(sizes) else 0.0
        geometry = replace(base.geometry, regions=int(regions), overlap=overlap)
        is_between_levels = (sizes > MAX_OBJECT_SIDE) & (sizes < 2 * MAX_OBJECT_SIDE)
        if is_between_levels.sum() > 0.05 * len(sizes):
            # At quarter scale these objects could be detected, but hardly classified.
            geometry = replace(geometry, first_coarse=1, smallest_coarse=0.4 * MAX_OBJECT_SIDE)
        return replace(base, input=frames, geometry=geometry)

    def sample_pyramid_level(self, rng: Generator, object_size: float | None) -> tuple[int, float]:
        geometry = self.model_config.geometry
        factors = np.array([1, *2 ** np.arange(geometry.first_coarse, 9)])
        weights = factors**-1.5  # a smaller level has fewer false positives
        if object_size is not None:
            sizes = object_size / factors
            weights = (factors == 1) | (sizes >= geometry.smallest_coarse)
            weights &= sizes <= MAX_OBJECT_SIDE + 4
        factor = rng.choice(factors, p=weights / weights.sum()) if weights.any() else factors[-1]
        return int(factor), geometry.smallest_coarse - 1 if factor > 1 else 0.0

    def export_weights(self) -> dict[str, Tensor]:
        weights = {k: v for k, v in super().export_weights().items() if "parametriz" not in k}
        weights[f"{self.output_layer}bias"][0] += self.config.score_offset
        return weights | {"early.stem.weight": self.model.early.stem.weight.detach().cpu()}


class _TwoStageTraining(TrainingFamily):
    def fit_model_config(self, base: Any, data: TrainingData) -> Any:
        shorter_side = self.config.shorter_side or base.layout.shorter_side
        layout = replace(base.layout, shorter_side=shorter_side)
        sizes = [
            get_sizes(sample.ground_truth.boxes)
            * layout.get_resized_size(*sample.size)
            / sample.size
            for sample in data.train
        ]
        if self.config.anchors == "kmeans" and not self.parent and any(map(len, sizes)):
            layout = replace(layout, anchors=fit_anchors(base, np.vstack(sizes)))
        return replace(base, layout=layout)

    def get_frame_scale(self, size: tuple[int, int]) -> float:
        return self.model_config.layout.get_resized_size(*size)[0] / size[0]


class StdnetTraining(_TwoStageTraining):
    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        # Pretrained statistics are frozen, as in Faster R-CNN: the batches are too small.
        for norm in self.norms if self.config.start != SCRATCH else ():
            norm.eval()
        return compute_stdnet_losses(self.model, batch, self.config)

    def fit_model_config(self, base: Any, data: TrainingData) -> Any:
        region = self.config.region // base.geometry.stride or base.geometry.region
        base = replace(base, geometry=replace(base.geometry, region=region))
        return super().fit_model_config(base, data)

    def load_backbone(self) -> str:
        return pretrained.load_resnet(self.model)


class TinyDetTraining(_TwoStageTraining):
    def forward(self, batch: Batch) -> tuple[dict[str, Tensor], Tensor]:
        return compute_tinydet_losses(self.model, batch, self.config)

    def load_backbone(self) -> str:
        return pretrained.load_mobilenet(self.model)

    def get_batch_shape(self, step: int) -> tuple[int, int]:
        """Every fourth batch has larger crops: squeeze-excitation depends on the image size."""
        count, side = super().get_batch_shape(step)
        return (count // 4, 2 * side) if side and step % 4 == 3 and count >= 8 else (count, side)


_FAMILIES: dict = {"lite": LiteTraining, "stdnet": StdnetTraining, "tinydet": TinyDetTraining}


def create_family(config: TrainConfig, data: TrainingData) -> TrainingFamily:
    return _FAMILIES[ARCHITECTURES[config.model].family](config, data)
