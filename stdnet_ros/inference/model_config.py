"""The typed description of a model that its card stores, and the named architectures.

Cards of formats 1 and 2 take their missing entries from `ARCHITECTURES`. Define a new variant with
`dataclasses.replace`: a change to the values here would change those stored models.
"""

import math
import re
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.frame_buffer import DEFAULT_FRAME_OFFSETS_S
from stdnet_ros.settings import Settings, setting

LITE = "stdnet-lite"
EARLY, LATE, HEAD = "early.onnx", "late.onnx", "head.onnx"
INT8_STAGES = "early.int8.onnx", "late.int8.onnx"
VERIFIER, VERIFIER_WEIGHTS = "verifier.onnx", "verifier.safetensors"
LUMA, BGR = ("luma",), ("blue", "green", "red")


@dataclass(frozen=True)
class InputConfig:
    """The channels of each input frame, and each frame's age. Offset 0 is the current frame."""

    channels: tuple[str, ...] = LUMA
    frame_offsets_s: tuple[float, ...] = DEFAULT_FRAME_OFFSETS_S

    def __post_init__(self) -> None:
        offsets = self.frame_offsets_s
        if offsets[:1] != (0,) or len(offsets) > 8 or not all(0 <= age <= 1 for age in offsets):
            raise StdnetError("frame_offsets_s must be 1 to 8 values from 0 to 1, the first 0")

    @property
    def channel_count(self) -> int:
        return len(self.channels) * len(self.frame_offsets_s)

    @property
    def uses_colour(self) -> bool:
        return self.channels == BGR

    @property
    def uses_motion(self) -> bool:
        return any(self.frame_offsets_s)

    @property
    def reference_offset_s(self) -> float:
        """The age of the newest reference frame; the default age for a model without one."""
        return min(filter(None, self.frame_offsets_s), default=DEFAULT_FRAME_OFFSETS_S[1])

    def without_motion(self) -> "InputConfig":
        """The same input shape, with the current frame in place of every reference frame."""
        return replace(self, frame_offsets_s=(0.0,) * len(self.frame_offsets_s))


@dataclass(frozen=True)
class RegionConfig(Settings):
    """The early stage's feature map, and the regions that are taken from it."""

    stride: int = setting(4, "Pixels per cell.", bounds=(1, 64))
    region: int = setting(17, "Side of a region, in cells.", bounds=(1, 64))
    channels: int = setting(16, "Feature channels per cell.", bounds=(1, 4096))
    regions: int = setting(48, "Default number of regions per frame.", bounds=(1, 1024))
    smallest_coarse: float = setting(8.0, "Minimum box side on a coarse level.", bounds=(0, 256))
    first_coarse: int = setting(2, "Octave of the first coarse level.", bounds=(1, 2))
    overlap: float = setting(0.0, "NMS IoU for crowded objects; 0 merges boxes.", bounds=(0, 1))

    def get_late_input_shape(self, region_count: int) -> tuple[int, int, int, int]:
        return region_count, self.region, self.region, self.channels


@dataclass(frozen=True)
class LiteLayers(Settings):
    """The layer table of stdnet-lite. A convolution is (kernel, output channels, stride)."""

    # An even kernel centres each cell on its pixels (TinyDet, figure 1b). One stride of 4 takes
    # 30% less time than two of 2, which write a half-size map.
    stem: tuple[int, int, int] = (6, 48, 4)
    early: tuple[tuple[int, int, int], ...] = ((1, 16, 1), (3, 16, 1))
    late: tuple[tuple[int, int, int], ...] = (
        (3, 32, 2), (3, 48, 1), (3, 64, 2), (3, 80, 1), (3, 112, 2),
    )  # fmt: skip
    rcn_channels: int = setting(16, "Hidden channels of the RCN.", bounds=(1, 4096))
    head_channels: int = setting(128, "Hidden features of the head.", bounds=(1, 4096))

    def __post_init__(self) -> None:
        super().__post_init__()
        rows = np.array([self.stem, *self.early, *self.late])
        valid = rows.shape[1:] == (3,) and rows.dtype == int and 0 < rows.min() < rows.max() <= 4096
        if not (valid and self.early and self.late):
            raise StdnetError("layers must be rows of kernel, channels and stride, from 1 to 4096")


@dataclass(frozen=True)
class LitePostprocessing(Settings):
    """The thresholds of stdnet-lite's region selection and box merging."""

    min_peak_logit: float = setting(-3.0, "Weaker RCN peaks are not examined.", bounds=(-30, 30))
    overflow_logit: float = setting(
        0.25, "Stronger peaks that are not examined count in regions_left_out.", bounds=(-30, 30)
    )
    second_batch_logit: float = setting(
        0.5, "In CPU INT8, the weaker half of the regions runs above this peak.", bounds=(-30, 30)
    )
    second_batch_fraction: float = setting(
        0.25, "It also runs if over this fraction of the stronger half is positive.", bounds=(0, 1)
    )
    merge_size_ratio: float = setting(3.0, "Largest size ratio of duplicates.", bounds=(1, 100))
    merge_margin: float = setting(2.0, "Pixels added around a box to merge.", bounds=(0, 100))
    merge_class_iou: float = setting(0.6, "IoU at which two classes merge.", bounds=(0, 1))
    parent_score: float = setting(0.5, "Score at which a box absorbs its parts.", bounds=(0, 1))
    tiny_size: float = setting(16.0, "Boxes under this side, in pixels, are tiny.", bounds=(1, 1e4))


@dataclass(frozen=True)
class VerifierConfig(Settings):
    """Which candidates the verifier examines, and how its logit changes their scores."""

    min_score: float = setting(0.1, "Weaker candidates are not verified.", bounds=(0, 1))
    budget: int = setting(4, "Maximum number of runs per frame.", bounds=(0, 1024))
    interval_s: float = setting(0.15, "Seconds for which a verdict is reused.", bounds=(0.001, 10))
    smoothing: float = setting(0.5, "Weight of a candidate's previous verdict.", bounds=(0, 1))
    detector_weight: float = setting(1.0, "Factor on the detector's logit.", bounds=(0, 10))
    verifier_weight: float = setting(1.0, "Factor on the verifier's logit.", bounds=(0, 10))
    bias: float = setting(0.0, "Added to the weighted sum of the logits.", bounds=(-30, 30))


@dataclass(frozen=True)
class AnchorConfig(Settings):
    """The anchors and RoIs of a two-stage model. The stride doubles from level to level."""

    levels: int = setting(1, "Number of feature maps with anchors.", bounds=(1, 5))
    pooled_levels: int = setting(1, "Number of maps that RoIs are pooled from.", bounds=(1, 5))
    base_scale: float = setting(1.0, "RoIs from twice this side use level 1.", bounds=(1, 1e4))
    proposals: int = setting(300, "Number of RoIs that STDnet classifies.", bounds=(1, 1024))
    shorter_side: int = setting(0, "Shorter side after resizing; 0 for none.", bounds=(0, 8192))
    anchors: tuple[tuple[float, ...], ...] = ()
    """(width, height) in cells, on every level."""

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = np.array(self.anchors, float)
        if sizes.shape[1:] != (2,) or not ((sizes > 0) & (sizes < 1e4)).all():
            raise StdnetError("anchors must be pairs of a width and a height")
        object.__setattr__(self, "anchors", tuple(map(tuple, sizes.tolist())))

    def assign_pooling_levels(self, sides: Any) -> Any:
        """The level of each RoI, from the square root of its area, as an array or a tensor."""
        above = (sides >= self.base_scale * 2**level for level in range(1, self.pooled_levels))
        return sum(above, 0 * (sides > 0))

    def get_resized_size(self, width: int, height: int) -> tuple[int, int]:
        """The frame size after resizing. The longer side is at most 3 x `shorter_side`."""
        scale = self.shorter_side / max(min(width, height), max(width, height) / 3) or 1
        return max(round(width * scale), 1), max(round(height * scale), 1)


@dataclass(frozen=True)
class TwoStagePostprocessing(Settings):
    """The thresholds of STDnet's and TinyDet's proposals and final suppression."""

    pre_nms_proposals: int = setting(6000, "Proposals per level before NMS.", bounds=(1, 100_000))
    nms_iou: float = setting(0.3, "IoU threshold of the final NMS or soft-NMS.", bounds=(0, 1))
    max_detections: int = setting(100, "Maximum detections per frame.", bounds=(1, 1024))
    min_region_score: float = setting(0.3, "STDnet's RCN threshold.", bounds=(0.001, 0.999))
    vote_iou: float = setting(0.5, "IoU threshold of STDnet's box voting.", bounds=(0, 1))


class RoiAlignConfig(NamedTuple):
    bins: int
    samples: int
    """Per side of a bin."""
    position_sensitive: bool


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """What every family describes. Each field but `name` is the card entry of the same name."""

    family: ClassVar[str]
    int8_stages: ClassVar[tuple[str, ...]] = ()
    """The files of the CPU INT8 stages, if the family has them."""

    name: str
    input: InputConfig
    geometry: RegionConfig
    outputs: dict[str, tuple[str, ...]]
    """The ONNX output names of each stage file. The host reads the last one, in FP32."""
    thresholds: ScoreThresholds = ScoreThresholds()  # noqa: RUF009
    """The tracker's defaults for this model's scores."""

    def to_card(self) -> dict[str, Any]:
        sections = asdict(self)
        return {"architecture": sections.pop("name")} | sections

    @staticmethod
    def from_card(card: dict[str, Any]) -> "ModelConfig":
        """Parses a card of the current format. Raises KeyError, TypeError or ValueError."""
        preset = get_architecture(card["architecture"])
        names = (field.name for field in fields(preset) if field.name != "name")
        sections = {
            name: type(getattr(preset, name))(**_convert_lists(card[name])) for name in names
        }
        config = replace(preset, **sections)
        if config.input.channels != preset.input.channels:
            raise StdnetError(f"the input channels must be {', '.join(preset.input.channels)}")
        has_plain_names = all(re.fullmatch(r"\w+\.onnx", file) for file in config.outputs)
        if not (has_plain_names and preset.outputs.items() <= config.outputs.items()):
            raise StdnetError(f"outputs must have NAME.onnx keys and include {preset.outputs}")
        return config


@dataclass(frozen=True, kw_only=True)
class LiteConfig(ModelConfig):
    family = "lite"
    int8_stages = INT8_STAGES

    layers: LiteLayers
    postprocessing: LitePostprocessing

    def __post_init__(self) -> None:
        stride = math.prod(row[2] for row in (self.layers.stem, *self.layers.early))
        channels = self.layers.early[-1][1]
        if (self.geometry.stride, self.geometry.channels) != (stride, channels):
            raise StdnetError(
                f"geometry must have the layers' stride {stride}, channels {channels}"
            )


@dataclass(frozen=True, kw_only=True)
class TwoStageConfig(ModelConfig):
    pooling: ClassVar[RoiAlignConfig]
    paper_class_count: ClassVar[int]

    input: InputConfig = InputConfig(BGR, (0.0,))
    layout: AnchorConfig
    postprocessing: TwoStagePostprocessing

    def get_input_shape(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The shape of a frame after resizing, and padding to a multiple of the largest stride."""
        stride = self.geometry.stride << (self.layout.levels - 1)
        size = self.layout.get_resized_size(width, height)
        width, height = (max(-(-side // stride) * stride, 64) for side in size)
        return 1, height, width, 3

    def get_roi_count(self, region_count: int) -> int:
        """The number of RoIs that the head classifies."""
        return region_count


class StdnetConfig(TwoStageConfig):
    family, paper_class_count = "stdnet", 1
    # The paper names no pooling. Its largest objects are 4x4 cells, so C5 stays at stride 4.
    pooling = RoiAlignConfig(4, 1, False)

    def get_roi_count(self, region_count: int) -> int:
        return self.layout.proposals


class TinyDetConfig(TwoStageConfig):
    family, paper_class_count = "tinydet", 80
    pooling = RoiAlignConfig(7, 2, True)


def get_architecture(name: str) -> ModelConfig:
    if name not in ARCHITECTURES:
        raise StdnetError(f"this release has no architecture {name!r}")
    return ARCHITECTURES[name]


def _convert_lists(value: Any) -> Any:
    """Converts the lists in a JSON value to tuples."""
    if isinstance(value, dict):
        return {key: _convert_lists(item) for key, item in value.items()}
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value


def _configure_stdnet(name: str, region: int, channels: int) -> StdnetConfig:
    return StdnetConfig(
        name=name,
        geometry=RegionConfig(4, region, channels, 50),
        outputs={EARLY: ("features", "logits"), LATE: ("maps", "guesses"), HEAD: ("answers",)},
        layout=AnchorConfig(anchors=((2, 1.75), (3.5, 2.5), (2.5, 4), (5.25, 2.25))),  # table 2
        postprocessing=TwoStagePostprocessing(),
    )


def _configure_tinydet(name: str, stride: int, side: float, base_scale: float) -> TinyDetConfig:
    levels = (64 // stride).bit_length()
    anchors = tuple((side / ratio**0.5, side * ratio**0.5) for ratio in (0.5, 1, 2))
    return TinyDetConfig(
        name=name,
        geometry=RegionConfig(stride, 7, 245, 200),
        outputs={EARLY: ("maps", "guesses"), HEAD: ("answers",)},
        layout=AnchorConfig(levels, levels - 2, base_scale, anchors=anchors),
        postprocessing=TwoStagePostprocessing(pre_nms_proposals=1000, nms_iou=0.5),
    )


LITE_CONFIG = LiteConfig(
    name=LITE,
    input=InputConfig(),
    geometry=RegionConfig(),
    outputs={EARLY: ("features", "logits"), LATE: ("answers",)},
    layers=LiteLayers(),
    postprocessing=LitePostprocessing(),
)
ARCHITECTURES: dict[str, ModelConfig] = {
    config.name: config
    for config in [
        LITE_CONFIG,
        _configure_stdnet("stdnet-c2", region=12, channels=256),
        _configure_stdnet("stdnet-c3", region=8, channels=512),
        _configure_tinydet("tinydet-s", stride=8, side=2.25, base_scale=30),
        _configure_tinydet("tinydet-m", stride=4, side=3.2, base_scale=22.4),
        _configure_tinydet("tinydet-l", stride=4, side=5.12, base_scale=35.8),
    ]
}
