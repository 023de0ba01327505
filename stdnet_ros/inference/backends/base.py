"""The interfaces between the detector and the code that runs its network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stdnet_ros.inference.frame_buffer import ImagePyramid

Shape = tuple[int, ...]
Size = tuple[int, int]
"""Width and height, in pixels."""


@dataclass(frozen=True)
class BackendOptions:
    """The detector settings that concern a backend, with the model's defaults filled in."""

    regions: int
    threads: int
    precision: str
    engine_cache: str = ""


class Candidates(NamedTuple):
    """(N, 4) boxes in source pixels, with their (N,) scores and class indices."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    regions_left_out: int = 0

    def select_rows(self, rows: np.ndarray) -> "Candidates":
        """The candidates at `rows`, which are indices or a mask."""
        boxes, scores, classes, left_out_count = self
        return Candidates(boxes[rows], scores[rows], classes[rows], left_out_count)


@dataclass(frozen=True, eq=False)
class Stage:
    """A graph compiled for the CPU, for one shape. `run` reads `inputs` and overwrites `outputs`.

    Stages that were compiled together may share one `run`.
    """

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    run: Callable[[], object]

    @property
    def input(self) -> np.ndarray:
        return self.inputs[0]


class StageExecutor(ABC):
    """Runs the stages of a two-stage model at one size, and keeps the tensors between them."""

    @abstractmethod
    def run_stage(self, stage: str, **inputs: np.ndarray) -> np.ndarray:
        """Returns the stage's last output. An input may have fewer rows than the stage takes."""

    @abstractmethod
    def gather_regions(self, cells: np.ndarray) -> None:
        """The RCL: copies from `features` to `regions` around (K, 2) rows and columns."""


@dataclass
class PipelineState:
    """What a pipeline carries between frames. Each camera has its own, as pipelines are shared."""

    peak_search_logit: float = -np.inf
    """The logit above which the peak search starts. It affects only the speed."""


class Pipeline(ABC):
    """A model compiled for one frame size, with its buffers."""

    degraded = ""
    """Why it is not running as its backend was configured to."""

    def wait_until_ready(self) -> None:  # noqa: B027
        """Blocks until any background engine build has finished."""

    def upload_frame(self, current: ImagePyramid) -> None:  # noqa: B027
        """Starts the transfer of a frame whose motion is still to be estimated."""

    def probe_stages(self, frame: ImagePyramid) -> dict[str, np.ndarray]:
        """Each stage's last output on fixed regions and RoIs, if the host can read it."""
        return {}

    @abstractmethod
    def __call__(self, frames: Sequence[ImagePyramid], state: PipelineState) -> Candidates:
        """Warps `frames` onto the first, runs the stages and decodes, without suppression."""


class Backend(ABC):
    name: str
    options: BackendOptions
    precision: str
    """The precision in use: fp32, fp16, bf16 or int8."""
    hardware: str

    @abstractmethod
    def create_pipeline(self, width: int, height: int) -> Pipeline: ...
