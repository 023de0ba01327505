"""The scales at which stdnet-lite processes a frame: 1, then 1/4, 1/8, 1/16... for near objects."""

from dataclasses import dataclass

from stdnet_ros.inference.model_config import RegionConfig

MAX_OBJECT_SIDE = 44
"""The largest object, in pixels, that one level must detect. The top level is at most this size."""
_MIN_INPUT_SIDE = 64


@dataclass(frozen=True)
class PyramidLevel:
    octave: int
    width: int
    height: int
    stride: int

    @property
    def scale(self) -> int:
        """Source pixels per pixel of this level."""
        return 1 << self.octave

    @property
    def graph_name(self) -> str:
        """The name of this level's static graph."""
        return f"early_scale{self.scale}.onnx"

    @property
    def cells(self) -> tuple[int, int]:
        """The numbers of rows and columns of cells that cover the image."""
        return -(-self.height // self.stride), -(-self.width // self.stride)

    @property
    def margin(self) -> tuple[int, int]:
        """The rows and columns of edge padding, in cells, on each side of a small image."""
        rows, columns = (max(_MIN_INPUT_SIDE // self.stride - count + 1, 0) for count in self.cells)
        return rows // 2, columns // 2

    def get_input_shape(self, channel_count: int) -> tuple[int, int, int, int]:
        (rows, columns), (top, left) = self.cells, self.margin
        return 1, (rows + 2 * top) * self.stride, (columns + 2 * left) * self.stride, channel_count


def compute_pyramid_levels(width: int, height: int, geometry: RegionConfig) -> list[PyramidLevel]:
    levels, octave = [PyramidLevel(0, width, height, geometry.stride)], geometry.first_coarse
    while (
        max(levels[-1].width, levels[-1].height) > MAX_OBJECT_SIDE and min(width, height) >> octave
    ):
        levels.append(PyramidLevel(octave, width >> octave, height >> octave, geometry.stride))
        octave += 1
    return levels
