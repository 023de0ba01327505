"""STDnet-C2 and -C3 (Bosquet et al., 2020, figure 3): a ResNet-50 that stays at stride 4."""

from collections import OrderedDict

import numpy as np
from torch import Tensor, nn
from torchvision.models import resnet50
from torchvision.ops import roi_align

from stdnet_ros.inference.backends.base import Candidates, Size
from stdnet_ros.inference.model_config import EARLY, HEAD, LATE, StdnetConfig
from stdnet_ros.inference.pipelines.rpn import select_passing_regions, select_region_proposals
from stdnet_ros.inference.pipelines.two_stage import decode_head_outputs
from stdnet_ros.models import base
from stdnet_ros.models.layers import ImageNormalization, ProposalHead, initialize_predictor
from stdnet_ros.models.regions import RegionContextNetwork, RoICollectionLayer

# torchvision's names for C1 to C4. The RCN follows the layer that has `geometry.channels`.
_LAYERS = "conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3"
_EARLY_LAYER_COUNTS = {256: 5, 512: 6}
C4_CHANNELS = 1024


class EarlyStage(nn.Module):
    def __init__(self, resnet: nn.Module, channels: int) -> None:
        super().__init__()
        self.pixels, self.resnet = ImageNormalization(), resnet
        self.rcn = RegionContextNetwork(channels)
        nn.init.zeros_(self.rcn.score.get_parameter("bias"))  # its mini-batches are balanced

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 3) uint8 images to features and RCN logits."""
        features = self.resnet(self.pixels(images))
        return features, self.rcn(features)


class LateStage(nn.Module):
    def __init__(self, resnet: nn.Module, anchor_count: int) -> None:
        super().__init__()
        self.resnet = resnet
        self.rpn = ProposalHead(nn.Conv2d(C4_CHANNELS, 512, 3, padding=1), 512, anchor_count)

    def forward(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """The C4 features of each region, and the RPN outputs for its anchors (section 3.2)."""
        features = self.resnet(regions)
        return features, self.rpn(features)


class RoiHead(nn.Module):
    """The classifier: C5 on each RoI."""

    def __init__(self, resnet: nn.Module, class_count: int) -> None:
        super().__init__()
        self.resnet, self.answer = resnet, nn.Linear(2 * C4_CHANNELS, 1 + 5 * class_count)
        initialize_predictor(self.answer, 0.005)

    def forward(self, pooled: Tensor) -> Tensor:
        """(R, 16, 1024) to class logits, the background's first, and each class's box deltas."""
        bins = StdnetConfig.pooling.bins
        pooled = pooled.reshape(-1, bins, bins, C4_CHANNELS).permute(0, 3, 1, 2)
        return self.answer(self.resnet(pooled).mean((2, 3)))


class Stdnet(base.DetectionModel):
    config: StdnetConfig

    def __init__(self, config: StdnetConfig, class_count: int) -> None:
        super().__init__(config, class_count)
        resnet = resnet50(zero_init_residual=True)
        for stage in (resnet.layer2, resnet.layer3, resnet.layer4):
            stage[0].conv2.stride = stage[0].downsample[0].stride = 1, 1

        def take_layers(*names: str) -> nn.Sequential:
            return nn.Sequential(OrderedDict((name, getattr(resnet, name)) for name in names))

        early_count = _EARLY_LAYER_COUNTS[config.geometry.channels]
        self.early = EarlyStage(take_layers(*_LAYERS[:early_count]), config.geometry.channels)
        self.rcl = RoICollectionLayer(config.geometry.region)
        self.late = LateStage(take_layers(*_LAYERS[early_count:]), len(config.layout.anchors))
        self.head = RoiHead(take_layers("layer4"), class_count)

    def forward(self, image: Tensor, size: Size) -> Candidates:
        """Detects in the top-left `size` pixels of a padded image."""
        features, logits = self.early(image[None])
        cells = select_passing_regions(self.config, logits[0].numpy(force=True), size)
        cells = cells[: self.config.geometry.regions]
        regions = self.rcl(features, logits.new_tensor(np.insert(cells, 0, 0, axis=1)).long())
        maps, rpn_outputs = self.late(regions)
        rois, region_indices, local_rois = select_region_proposals(
            self.config, rpn_outputs.reshape(-1, 5).numpy(force=True), cells, size
        )
        outputs = self.classify_rois(maps, maps.new_tensor(np.c_[region_indices, local_rois]))
        return decode_head_outputs(outputs.numpy(force=True), rois, self.class_count)

    def classify_rois(self, features: Tensor, rois: Tensor) -> Tensor:
        """The head outputs for (R, 5) `rois` of a region index and a box in that region."""
        (bins, samples, _), scale = self.config.pooling, 1 / self.config.geometry.stride
        pooled = roi_align(features.float(), rois, bins, scale, samples, aligned=True)
        return self.head(pooled.flatten(2).transpose(1, 2))

    def get_stages(self) -> dict[str, base.TorchStage]:
        def run_late(late: nn.Module, regions: Tensor) -> tuple[Tensor, Tensor]:
            maps, rpn_outputs = late(regions.permute(0, 3, 1, 2))
            return maps.permute(0, 2, 3, 1).reshape(-1, C4_CHANNELS), rpn_outputs.reshape(-1, 5)

        early = base.StageAdapter(self.early, base.run_feature_stage)
        return {
            EARLY: base.create_early_stage(early, "images", 3),
            LATE: base.create_late_stage(base.StageAdapter(self.late, run_late), self.config),
            HEAD: base.create_head_stage(self.head, self.config, C4_CHANNELS),
        }
