"""The base of the models, and their stages as they are exported and run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stdnet_ros.inference.model_config import TwoStageConfig
from stdnet_ros.inference.pipelines.roi_align import get_taps_shape


class TorchStage(NamedTuple):
    """A stage with the tensors of its ONNX graph, whose feature maps are channels-last."""

    module: nn.Module
    example_inputs: dict[str, Tensor]
    dynamic_axes: list[int]


class DetectionModel(nn.Module, ABC):
    """`forward` takes one (H, W, C) uint8 network input and returns unsuppressed `Candidates`."""

    def __init__(self, config: Any, class_count: int) -> None:
        super().__init__()
        self.config, self.class_count = config, class_count

    @abstractmethod
    def get_stages(self) -> dict[str, TorchStage]:
        """The stages by file name. Their outputs are named by `config.outputs`."""


class StageAdapter(nn.Module):
    """Calls `function(stage, *inputs)`, which converts to and from the exported layout."""

    def __init__(self, stage: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.stage, self.function = stage, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.stage, *inputs)


def run_feature_stage(early: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    features, logits = early(images)
    return features.permute(0, 2, 3, 1), logits


def create_early_stage(adapter: StageAdapter, input_name: str, channel_count: int) -> TorchStage:
    images = torch.zeros(1, 192, 256, channel_count, dtype=torch.uint8)
    return TorchStage(adapter, {input_name: images}, [1, 2])


def create_late_stage(adapter: StageAdapter, config: Any) -> TorchStage:
    regions = torch.zeros(config.geometry.get_late_input_shape(3))
    return TorchStage(adapter, {"regions": regions}, [0])


def create_head_stage(head: nn.Module, config: TwoStageConfig, channel_count: int) -> TorchStage:
    """The head, preceded by RoIAlign as a weighted gather from (N, `channel_count`) `maps`."""

    def pool_and_classify(head: nn.Module, maps: Tensor, taps: Tensor, weights: Tensor) -> Tensor:
        gathered = nn.functional.embedding(taps, maps)
        return head(weights.reshape(-1, taps.shape[1], 1, taps.shape[2]) @ gathered)

    shape = get_taps_shape(config.pooling, 3)
    inputs = {
        "maps": torch.zeros(9, channel_count),
        "taps": torch.zeros(shape, dtype=torch.int32),
        "weights": torch.zeros(shape),
    }
    return TorchStage(StageAdapter(head, pool_and_classify), inputs, [0])
