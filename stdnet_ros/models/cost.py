"""The cost of a two-stage architecture as its paper counts it, before batch norm is folded."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from stdnet_ros.inference.model_config import ModelConfig, TwoStageConfig
from stdnet_ros.models import build_model


def compute_paper_cost(config: ModelConfig, width: int, height: int) -> tuple[int, int]:
    """The multiply-adds of one frame, and the parameter count."""
    assert isinstance(config, TwoStageConfig)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = build_model(config, config.paper_class_count).eval()
        early, *late, head = model.get_stages().values()
        early.module(torch.zeros(config.get_input_shape(width, height)))
        for stage in late:
            stage.module(torch.zeros(config.geometry.get_late_input_shape(config.geometry.regions)))
        roi_count = config.get_roi_count(config.geometry.regions)
        channel_count = head.example_inputs["maps"].shape[1]
        model.get_submodule("head")(torch.zeros(roi_count, config.pooling.bins**2, channel_count))
    return counter.get_total_flops() // 2, sum(weight.numel() for weight in model.parameters())
