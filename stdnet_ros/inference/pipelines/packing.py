"""The input layout of stdnet-lite's INT8 early stage."""

from collections.abc import Callable, Sequence

import numpy as np

from stdnet_ros.inference.backends.base import Shape, Stage

INPUT_ZERO_POINT = 128
"""The value that the stage subtracts from its input, and therefore the padding value."""

_LEVEL_GAP = 8  # pixels


def compile_packed_stages(
    compile_stages: Callable[[Sequence[Shape]], list[Stage]], shapes: Sequence[Shape], stride: int
) -> list[Stage]:
    """A stage per level shape, as views into the canvases that `compile_stages` is given.

    Each input position holds two pixels, since the INT8 instructions read four bytes at once. The
    coarse levels share one canvas, the largest above the rest, since a layer has a high fixed
    cost. The top level keeps its own borders, which identify an aircraft that fills the frame.
    """
    sizes, channel_count = np.array(shapes)[:, 1:3], shapes[0][3]
    origins, canvas_indices = np.zeros_like(sizes), np.arange(len(sizes))
    if len(sizes) > 3:
        widths = sizes[2:-1, 1] + _LEVEL_GAP
        origins[2:-1, 0], origins[2:-1, 1] = sizes[1, 0] + _LEVEL_GAP, widths.cumsum() - widths
        canvas_indices[2:-1], canvas_indices[-1] = 1, 2
    ends = origins + sizes
    extents = [ends[canvas_indices == n].max(0).tolist() for n in range(canvas_indices[-1] + 1)]
    canvases = compile_stages(
        [(1, rows + 2, columns // 2 + 1, 2 * channel_count) for rows, columns in extents]
    )
    stages = []
    for index, top, left, bottom, right in np.c_[canvas_indices, origins, ends].tolist():
        canvas = canvases[index]
        canvas.input[:] = INPUT_ZERO_POINT
        pixels = canvas.input.reshape(*canvas.input.shape[:2], -1, channel_count)[:, 1:, 1:]
        cells = np.s_[:, top // stride : bottom // stride, left // stride : right // stride]
        outputs = [output[cells] for output in canvas.outputs]
        stages.append(Stage([pixels[:, top:bottom, left:right]], outputs, canvas.run))
    return stages
