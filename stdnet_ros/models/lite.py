"""stdnet-lite: STDnet's region attention within TinyDet's compute budget."""

import numpy as np
import torch
from torch import Tensor, nn

from stdnet_ros.inference.backends.base import Candidates
from stdnet_ros.inference.model_config import EARLY, LATE, LiteConfig
from stdnet_ros.inference.pipelines.lite import decode_candidates
from stdnet_ros.models import base
from stdnet_ros.models.layers import build_convolutions
from stdnet_ros.models.regions import RegionContextNetwork, RoICollectionLayer, find_peaks


class EarlyStage(nn.Module):
    """The layers that run on the whole frame."""

    def __init__(self, config: LiteConfig) -> None:
        super().__init__()
        layers, (kernel, channels, stride) = config.layers, config.layers.stem
        padding = (kernel - stride) // 2
        # The stem has no batch norm, which at this resolution would slow training considerably.
        self.stem = nn.Conv2d(config.input.channel_count, channels, kernel, stride, padding)
        self.convolutions = build_convolutions(channels, layers.early)
        self.rcn = RegionContextNetwork(config.geometry.channels, layers.rcn_channels, dilation=2)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, frames) uint8 luma, the current frame first, to features and RCN logits."""
        centred = frames.float().sub_(128).permute(0, 3, 1, 2)
        features = self.convolutions(self.stem(centred).relu_())
        return features, self.rcn(features)


class LateStage(nn.Module):
    """The layers that run on the regions only."""

    def __init__(self, config: LiteConfig, class_count: int) -> None:
        super().__init__()
        layers, side = config.layers, config.geometry.region
        for kernel, _, stride in layers.late:
            side = (side - 2 + kernel % 2) // stride + 1
        self.convolutions = build_convolutions(config.geometry.channels, layers.late)
        self.head = nn.Sequential(
            nn.Linear(layers.late[-1][1] * side**2, layers.head_channels),
            nn.ReLU(),
            nn.Linear(layers.head_channels, 5 + class_count * (class_count > 1)),
        )

    def forward(self, regions: Tensor) -> Tensor:
        """One row per region, with the columns of `LiteOutputs`."""
        return self.head(torch.flatten(self.convolutions(regions), 1))


class StdnetLite(base.DetectionModel):
    config: LiteConfig

    def __init__(self, config: LiteConfig, class_count: int = 1) -> None:
        super().__init__(config, class_count)
        self.early = EarlyStage(config)
        self.rcl = RoICollectionLayer(config.geometry.region)
        self.late = LateStage(config, class_count)

    def forward(self, frames: Tensor) -> Candidates:
        """Detects on one pyramid level."""
        features, logits = self.early(frames[None])
        is_peak = find_peaks(logits) & (logits >= self.config.postprocessing.min_peak_logit)
        peak_logits, order = logits[is_peak].sort(descending=True, stable=True)
        cells = is_peak.nonzero()[order[: self.config.geometry.regions]]
        outputs = self.late(self.rcl(features, cells))
        arrays = outputs.numpy(force=True), peak_logits[: len(cells)].numpy(force=True)
        return decode_candidates(self.config, *arrays, cells.numpy(force=True), np.ones(1), 0)

    def run_late_stage(self, features: Tensor, logits: Tensor, cells: Tensor) -> Tensor:
        """The late stage's rows for (K, 3) `cells`, with the RCN's logits added to the scores."""
        outputs = self.late(self.rcl(features, cells)).float()
        # A residual score keeps the surplus regions of an empty sky negative.
        return torch.cat([outputs[:, :1] + logits[tuple(cells.T)][:, None], outputs[:, 1:]], dim=1)

    def get_stages(self) -> dict[str, base.TorchStage]:
        early = base.StageAdapter(self.early, base.run_feature_stage)
        late = base.StageAdapter(self.late, lambda late, regions: late(regions.permute(0, 3, 1, 2)))
        return {
            EARLY: base.create_early_stage(early, "frames", self.config.input.channel_count),
            LATE: base.create_late_stage(late, self.config),
        }
