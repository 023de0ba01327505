import json
import math

import cv2
import numpy as np
import pytest

from stdnet_ros import Camera, StdnetError
from stdnet_ros.io.sources import InputSettings

CALIBRATION = """image_width: 640
image_height: 360
camera_name: nose
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 300.5, 0, 5.1e2, 170, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.2, 0.05, 0, 1e-3, 0]
projection_matrix:
  data: [450, 0, 310, 0, 0, 450, 175, 0, 0, 0, 1, 0]
"""


def load_camera_info(directory, text, size=(640, 360)):
    (path := directory / "nose.yaml").write_bytes(text.encode())
    return InputSettings(calibration=str(path)).load_calibration().get_camera_info(size)


@pytest.mark.parametrize(
    "text",
    [
        CALIBRATION,
        "\ufeff" + CALIBRATION.replace("\n", "\r\n"),
        "%YAML:1.0\n---\n" + CALIBRATION.replace("matrix:", "matrix: !!opencv-matrix"),
    ],
)
def test_calibration_file_gives_opencv_rays(tmp_path, text):
    info = load_camera_info(tmp_path, text)
    ray, zeros = np.array([[0.48, -0.2, math.sqrt(0.7296)]]), np.zeros(3)
    matrix = np.array([[500, 0, 300.5], [0, 510, 170], [0, 0, 1]])
    pixel = cv2.projectPoints(ray, zeros, zeros, matrix, np.array([-0.2, 0.05, 0, 1e-3, 0]))[0][0]
    assert Camera.from_info(info).unproject_pixels(pixel + 0.5) == pytest.approx(ray, abs=1e-4)
    assert Camera.from_info(info, rectified=True).matrix[0, 0] == 450


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("width: 640", "width: 600", "is for 600x360, but the frames are 640x360"),
        ("camera_matrix", "intrinsics", "'camera_matrix' is missing"),
        ("300.5", "300,5", "camera_matrix: expected 9"),
        ("[500", "[0", "camera_matrix is zero"),
        ("plumb_bob", "omni", "'omni' is not one of"),
        (CALIBRATION, "", "YAML mapping"),
    ],
)
def test_invalid_calibration_is_named_in_error(tmp_path, old, new, cause):
    with pytest.raises(StdnetError, match=f"nose.yaml: .*{cause}"):
        load_camera_info(tmp_path, CALIBRATION.replace(old, new))


def test_flags_give_bearings_for_a_video(run_cli, video, tmp_path):
    (tmp_path / "nose.yaml").write_text(CALIBRATION)
    arguments = video, "--out", ".", "--format", "jsonl", "--every", 3
    for verb, flags, key, focal_length, centre in [
        ("track", ["--fov", 90], "tracks", 320, 320),
        ("detect", ["--calibration", "nose.yaml", "--rectified"], "detections", 450, 310.5),
    ]:
        assert run_cli(verb, *arguments, *flags).returncode == 0
        row = json.loads((tmp_path / "flight.jsonl").read_text().splitlines()[-1])[key][0]
        offset = centre - (row["box"][0] + row["box"][2]) / 2
        assert row["azimuth"] == pytest.approx(math.atan(offset / focal_length), abs=1e-4)
    result = run_cli("track", *arguments, "--fov", 90, "--calibration", "nose.yaml")
    assert "only one of" in result.stderr
