"""A camera calibration from a file or a field of view, with the fields of a CameraInfo."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import yaml

from stdnet_ros.core.boxes import make_scaling
from stdnet_ros.core.camera import Camera
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.parsing import locate_errors, parse_floats, read_bytes


class Calibration:
    """The `camera_calibration` YAML file at `path`; without one, a pinhole of `fov_degrees`."""

    def __init__(self, path: Path | None, fov_degrees: float) -> None:
        self._path, self._fov_degrees = path, fov_degrees
        self._info = _read_camera_info(path) if path else None

    def get_camera_info(self, size: tuple[int, int] | None) -> Any:
        """`size` is the frame's width and height, or None for a bag without images."""
        info = self._info
        if info and size in (None, (info.width, info.height)):
            return info
        if size is None:
            raise StdnetError("--fov needs the images; use --calibration")
        if self._path and info:
            sizes = "is for {}x{}, but the frames are {}x{}".format(info.width, info.height, *size)
            raise StdnetError(f"{self._path}: the calibration {sizes}")
        matrix = make_scaling(1, -0.5, -0.5) @ Camera.pinhole(*size, self._fov_degrees).matrix
        self._info = _create_camera_info(*size, matrix.ravel().tolist())
        return self._info


def _create_camera_info(width: int, height: int, matrix: list[float]) -> SimpleNamespace:
    return SimpleNamespace(
        width=width,
        height=height,
        distortion_model="plumb_bob",
        d=[],
        k=matrix,
        r=np.eye(3).ravel().tolist(),
        p=np.pad(np.reshape(matrix, (3, 3)), ((0, 0), (0, 1))).ravel().tolist(),
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )


def _read_camera_info(path: Path) -> SimpleNamespace:
    data = re.sub(rb"%YAML:\S+", b"", read_bytes(path))  # OpenCV's directive is not valid YAML
    with locate_errors(f"{path}: not a valid camera_calibration file", yaml.YAMLError):
        if not isinstance(values := yaml.load(data, yaml.BaseLoader), dict):
            raise TypeError("expected a YAML mapping")
        values = {key.lower(): value for key, value in values.items()}

        def parse_matrix(name: str, count: int = 0) -> list[float]:
            entry = values[name]
            with locate_errors(name):
                entries = np.ravel(entry["data"] if isinstance(entry, dict) else entry)
                return parse_floats(entries, count or len(entries))

        width, height = int(values["image_width"]), int(values["image_height"])
        info = _create_camera_info(width, height, parse_matrix("camera_matrix", 9))
        info.d = parse_matrix("distortion_coefficients")
        if len(info.d) == 4 and any(info.d) and "distortion_model" not in values:
            raise ValueError("4 coefficients need a distortion_model: plumb_bob or equidistant")
        info.distortion_model = values.get("distortion_model", "plumb_bob").strip()
        if "projection_matrix" in values:
            info.p = parse_matrix("projection_matrix", 12)
        if not Camera.from_info(info):
            raise ValueError("camera_matrix is zero")
    return info
