"""The layers that the models share, and their fusion for inference."""

import copy
from collections.abc import Iterable
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.ops import Conv2dNormActivation

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def build_convolutions(channels: int, rows: Iterable[tuple[int, int, int]]) -> nn.Sequential:
    """Convolution, batch norm and ReLU for each row of kernel, output channels and stride.

    A stride of 2 keeps features centred if the kernel and the input are both even or both odd.
    """
    blocks = nn.Sequential()
    for kernel, width, stride in rows:
        blocks.append(Conv2dNormActivation(channels, width, kernel, stride, (kernel - 1) // 2))
        channels = width
    return blocks


class ImageNormalization(nn.Module):
    """(B, H, W, 3) uint8 BGR to (B, 3, H, W) BGR, standardised by ImageNet's statistics."""

    mean: Tensor
    gain: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean, std = torch.tensor([[103.5, 116.25, 123.5], [57.375, 57.12, 58.395]])
        self.register_buffer("mean", mean[:, None, None].round(), persistent=False)
        self.register_buffer("gain", 1 / std[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images.float().permute(0, 3, 1, 2) - self.mean) * self.gain


class AlignedConv2d(nn.Conv2d):
    """A 2x2 average before a strided convolution, which centres it (TinyDet, figure 1b).

    Padding precedes the average, so that `fuse_average` is exact at the borders too.
    """

    def forward(self, input: Tensor) -> Tensor:
        padded = functional.pad(input, [int(self.padding[0])] * 4)
        averaged = functional.avg_pool2d(padded, 2, stride=1)
        return functional.conv2d(averaged, self.weight, self.bias, self.stride, groups=self.groups)

    def fuse_average(self) -> nn.Conv2d:
        """The equivalent single convolution, with an even kernel."""
        geometry = self.kernel_size[0] + 1, self.stride[0], int(self.padding[0])
        fused = nn.Conv2d(self.in_channels, self.out_channels, *geometry, groups=self.groups)
        fused.weight = nn.Parameter(functional.avg_pool2d(self.weight, 2, stride=1, padding=1))
        fused.bias = self.bias
        return fused.train(self.training)


class ProposalHead(nn.Module):
    """An RPN head: a logit and four box deltas for each anchor of each cell."""

    def __init__(self, context: nn.Module, channels: int, anchor_count: int) -> None:
        super().__init__()
        self.context, self.guess = context, nn.Conv2d(channels, 5 * anchor_count, 1)
        initialize_predictor(self.guess, 0.01)

    def forward(self, features: Tensor) -> Tensor:
        """(B, C, H, W) features to (B, H, W, 5 A) outputs."""
        return self.guess(self.context(features).relu()).permute(0, 2, 3, 1)


def initialize_predictor(layer: nn.Conv2d | nn.Linear, std: float) -> None:
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.get_parameter("bias"))


def fold_batch_norm(model: ModuleT) -> ModuleT:
    """A copy for inference, with each batch norm and aligning average fused into its convolution.

    These are STDnet's equations 7 to 9, with batch norm's epsilon added to the variance.
    """
    folded = copy.deepcopy(model).eval()
    for block in list(folded.modules()):
        for (name, layer), (next_name, norm) in pairwise(list(block.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layer = fuse_conv_bn_eval(layer, norm)
                if isinstance(layer, AlignedConv2d):
                    layer = layer.fuse_average()
                setattr(block, name, layer)
                setattr(block, next_name, nn.Identity())
    return folded
