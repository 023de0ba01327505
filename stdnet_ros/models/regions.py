"""STDnet's attention (section 3.1): the RCN scores every cell, the RCL gathers the best regions."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class RegionContextNetwork(nn.Module):
    """A 3x3 and a 1x1 convolution (figure 4). One logit equals the paper's two-way softmax."""

    def __init__(self, channels: int, hidden_channels: int = 128, dilation: int = 1) -> None:
        super().__init__()
        self.context = nn.Conv2d(channels, hidden_channels, 3, padding=dilation, dilation=dilation)
        self.score = nn.Conv2d(hidden_channels, 1, 1)
        nn.init.constant_(self.score.get_parameter("bias"), -5.0)  # nearly all is background

    def forward(self, features: Tensor) -> Tensor:
        """(B, C, H, W) features to (B, H, W) logits."""
        return self.score(self.context(features).relu())[:, 0]


def find_peaks(logits: Tensor) -> Tensor:
    """The mask of the (B, H, W) cells that no neighbour exceeds."""
    return logits == functional.max_pool2d(logits, 3, 1, 1)


class RoICollectionLayer(nn.Module):
    """Gathers square regions of a feature map, with zero padding.

    The paper concatenates the regions into a strip, separated by zeros. A batch is equivalent.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, features: Tensor, cells: Tensor) -> Tensor:
        """(K, C, size, size) regions around (K, 3) `cells` of image index, row and column."""
        padded = functional.pad(features.permute(0, 2, 3, 1), (0, 0, *[self.size // 2] * 4))
        _, height, width, channels = padded.shape
        image, row, column = cells.T[..., None, None]
        offsets = torch.arange(self.size, device=features.device)
        index = (image * height + row + offsets[:, None]) * width + column + offsets
        regions = padded.reshape(-1, channels).index_select(0, index.flatten())
        return regions.view(-1, self.size, self.size, channels).permute(0, 3, 1, 2)
