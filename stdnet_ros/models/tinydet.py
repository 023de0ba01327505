"""TinyDet-S, -M and -L (Chen et al., 2023). The layer tables follow its authors' code."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.mobilenetv3 import InvertedResidual, InvertedResidualConfig
from torchvision.ops import Conv2dNormActivation, ps_roi_align

from stdnet_ros.inference.backends.base import Candidates, Size
from stdnet_ros.inference.model_config import EARLY, HEAD, TinyDetConfig
from stdnet_ros.inference.pipelines.rpn import generate_pyramid_anchors, select_proposals
from stdnet_ros.inference.pipelines.two_stage import decode_head_outputs
from stdnet_ros.models import base
from stdnet_ros.models.layers import (
    AlignedConv2d,
    ImageNormalization,
    ProposalHead,
    initialize_predictor,
)

BlockSpec = tuple[int, int, int, bool]
"""Kernel, expanded channels, output channels, squeeze-and-excitation."""

# One stage per stride from 2 to 64. The first block of every stage but the first has stride 2.
BC: list[list[BlockSpec]] = [
    [(3, 24, 24, False)],
    [(3, 72, 36, False), *[(3, 108, 36, False)] * 3],
    [(5, 108, 60, True), *[(5, 180, 60, True)] * 2],
    [(3, expanded, 80, False) for expanded in (240, 200, 184, 184)]
    + [(3, 480, 112, True), (3, 672, 112, True)],
    [(5, 672, 160, True), *[(5, 960, 160, True)] * 2],
    [(5, 960, 160, True)] * 2,
]
D: list[list[BlockSpec]] = [
    [(3, 16, 16, False)],
    [(3, 64, 24, False), (3, 72, 24, False)],
    [(5, 72, 40, True), *[(5, 120, 40, True)] * 2],
    [(k, 240, 80, False) for k in (3, 3, 5, 5)] + [(3, 240, 112, True), (3, 336, 112, True)],
    [(5, 336, 160, True), *[(5, 480, 160, True)] * 2],
    [(5, 960, 160, True)],
]
BACKBONES = {"tinydet-s": D, "tinydet-m": BC, "tinydet-l": BC}
_FIRST_HARD_SWISH_STAGE = 3  # stride 16
_BIN_CHANNELS = 5
FPN_CHANNELS = _BIN_CHANNELS * TinyDetConfig.pooling.bins**2
_SCCONV_GROUPS = 49, 7, 5, 1, 1  # from stride 4 to 64


class _GlobalMean(nn.Module):
    """Replaces adaptive pooling, which is exported with a redundant gather."""

    def forward(self, features: Tensor) -> Tensor:
        return features.mean((2, 3), keepdim=True)


def _build_block(channels: int, spec: BlockSpec, stride: int, hard_swish: bool) -> InvertedResidual:
    kernel, expanded, width, use_se = spec
    activation = "HS" if hard_swish else "RE"
    config = InvertedResidualConfig(channels, kernel, 8, 8, use_se, activation, stride, 1, 1.0)
    # Assigned afterwards, since torchvision rounds them to multiples of 8.
    config.input_channels, config.expanded_channels, config.out_channels = channels, expanded, width
    block = InvertedResidual(config, nn.BatchNorm2d)
    if use_se:
        block.block[-2].avgpool = _GlobalMean()
    if block.use_res_connect:  # initialised to the identity
        nn.init.zeros_(block.block[-1][1].weight)
    return block


class Backbone(nn.Module):
    def __init__(self, table: list[list[BlockSpec]]) -> None:
        super().__init__()
        channels = table[0][0][1]
        self.stem = Conv2dNormActivation(3, channels, 3, 2, activation_layer=nn.Hardswish)
        self.stages = nn.ModuleList()
        for index, specs in enumerate(table):
            self.stages.append(stage := nn.Sequential())
            for spec in specs:
                stride = 2 if index and not len(stage) else 1
                stage.append(_build_block(channels, spec, stride, index >= _FIRST_HARD_SWISH_STAGE))
                channels = spec[2]
        for block in list(self.modules()):
            # All six strided layers, as in the paper; its authors' code omits the stem.
            if isinstance(block, Conv2dNormActivation) and (conv := block[0]).stride[0] == 2:
                shape = conv.in_channels, conv.out_channels, conv.kernel_size, 2, conv.padding
                block[0] = AlignedConv2d(*shape, groups=conv.groups, bias=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The feature maps of stride 2 to 64."""
        maps = [self.stem(pixels)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class SCConv(nn.Sequential):
    """A sparsely connected convolution: a depthwise 3x3, then a grouped 1x1 (figure 1d)."""

    def __init__(self, groups: int) -> None:
        super().__init__(
            nn.Conv2d(FPN_CHANNELS, FPN_CHANNELS, 3, padding=1, groups=FPN_CHANNELS),
            nn.Conv2d(FPN_CHANNELS, FPN_CHANNELS, 1, groups=groups),
        )
        for layer in self:  # no normalisation follows, so they must preserve the variance
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="linear")
            nn.init.zeros_(layer.get_parameter("bias"))


class TinyFPN(nn.Module):
    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(count, FPN_CHANNELS, 1) for count in channels)
        self.outputs = nn.ModuleList(SCConv(groups) for groups in _SCCONV_GROUPS[-len(channels) :])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [layer(features) for layer, features in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] = maps[level] + functional.interpolate(maps[level + 1], scale_factor=2.0)
        return [layer(features) for layer, features in zip(self.outputs, maps, strict=True)]


class EarlyStage(nn.Module):
    """The backbone, TinyFPN and TinyRPN. The image's sides must be multiples of 64."""

    def __init__(self, config: TinyDetConfig) -> None:
        super().__init__()
        table, self.level_count = BACKBONES[config.name], config.layout.levels
        self.pixels, self.backbone = ImageNormalization(), Backbone(table)
        self.fpn = TinyFPN([specs[-1][2] for specs in table[-self.level_count :]])
        self.rpn = ProposalHead(SCConv(_SCCONV_GROUPS[0]), FPN_CHANNELS, len(config.layout.anchors))

    def forward(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each level's features, and its RPN outputs."""
        maps = self.fpn(self.backbone(self.pixels(images))[-self.level_count :])
        return maps, [self.rpn(features) for features in maps]


class RoiHead(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.hidden, self.answer = nn.Linear(FPN_CHANNELS, 1024), nn.Linear(1024, class_count + 5)
        initialize_predictor(self.answer, 0.005)

    def forward(self, pooled: Tensor) -> Tensor:
        """(R, 49, 5) to class logits, the background's first, and class-agnostic box deltas."""
        return self.answer(self.hidden(pooled.reshape(-1, FPN_CHANNELS)).relu())


class TinyDet(base.DetectionModel):
    config: TinyDetConfig

    def __init__(self, config: TinyDetConfig, class_count: int) -> None:
        super().__init__(config, class_count)
        self.early, self.head = EarlyStage(config), RoiHead(class_count)

    def forward(self, image: Tensor, size: Size) -> Candidates:
        """Detects in the top-left `size` pixels of a padded image."""
        config, (maps, rpn_outputs) = self.config, self.early(image[None])
        anchors, level_lengths = generate_pyramid_anchors(config, image.shape[:2])
        rows = torch.cat([level.reshape(-1, 5) for level in rpn_outputs]).numpy(force=True)
        counts = config.postprocessing.pre_nms_proposals, config.geometry.regions
        rois, _ = select_proposals(rows, anchors, level_lengths, size, *counts)
        indexed_rois = maps[0].new_tensor(np.insert(rois, 0, 0, axis=1))
        outputs = self.classify_rois(self.get_poolable_maps(maps), indexed_rois)
        return decode_head_outputs(outputs.numpy(force=True), rois, self.class_count)

    def get_poolable_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """Reorders the channels from bin-major to the order of torchvision's PSRoIAlign."""
        return [
            features.unflatten(1, (-1, _BIN_CHANNELS)).transpose(1, 2).flatten(1, 2).float()
            for features in maps[: self.config.layout.pooled_levels]
        ]

    def classify_rois(self, poolable_maps: list[Tensor], rois: Tensor) -> Tensor:
        """The head outputs for (R, 5) `rois` of an image index and a box."""
        (bins, samples, _), layout = self.config.pooling, self.config.layout
        levels = layout.assign_pooling_levels((rois[:, 3:] - rois[:, 1:3]).prod(1).sqrt())
        pooled = torch.zeros(len(rois), _BIN_CHANNELS, bins, bins, device=rois.device)
        for level, features in enumerate(poolable_maps):
            scale, mask = 1 / (self.config.geometry.stride << level), levels == level
            pooled[mask] = ps_roi_align(features, rois[mask], bins, scale, samples)
        return self.head(pooled.flatten(2).transpose(1, 2))

    def get_stages(self) -> dict[str, base.TorchStage]:
        def run_early(early: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
            maps, rpn_outputs = early(images)
            maps = maps[: self.config.layout.pooled_levels]
            rows = [features.permute(0, 2, 3, 1).reshape(-1, _BIN_CHANNELS) for features in maps]
            return torch.cat(rows), torch.cat([level.reshape(-1, 5) for level in rpn_outputs])

        return {
            EARLY: base.create_early_stage(base.StageAdapter(self.early, run_early), "images", 3),
            HEAD: base.create_head_stage(self.head, self.config, _BIN_CHANNELS),
        }
