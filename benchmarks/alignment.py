"""The errors of `stdnet align` on simulated bags, each with a random mount and time offset.

python benchmarks/alignment.py PHOTOS... [--count 9]
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from common import print_table
from scipy.spatial.transform import Rotation

from stdnet_ros import Camera
from stdnet_ros.io.rosbag.source import BagSource
from stdnet_ros.io.rosbag.typestore import MESSAGES
from stdnet_ros.io.rosbag.writer import open_bag_writer
from stdnet_ros.io.sources import InputSettings
from stdnet_ros.runner.alignment import align_source
from stdnet_ros.sim.encounter import Encounter, Scene
from stdnet_ros.sim.export import load_photos
from stdnet_ros.sim.flight import Flight, FlightSettings
from stdnet_ros.sim.overflight import Overflight
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY

SCENES = "layers", "low flight", "downward"
_SHAKE_DEG = 4.0
Frames = Iterable[tuple[float, np.ndarray]]


def create_scene(
    seed: int, photo: np.ndarray
) -> tuple[Camera, Frames, Callable[[float], Rotation]]:
    """Returns a camera, its frames, and a function that gives its noisy attitude at a stamp."""
    rng, name = np.random.default_rng(seed), SCENES[seed % len(SCENES)]
    if name == "low flight":
        encounter = Encounter(
            seed, True, scene=Scene(photo, height=rng.uniform(10, 40), shake_deg=_SHAKE_DEG)
        )
        frames = ((state.stamp, encounter.render_frame(state)) for state in encounter)
        return (
            encounter.camera,
            frames,
            lambda t: Rotation.from_quat(encounter.measure_attitude(rng, t)),
        )
    settings = FlightSettings(seed, 640, 360, seconds=10, rate=15, sway=_SHAKE_DEG)
    flight = Flight(settings) if name == "layers" else Overflight(settings, [photo])

    def measure_attitude(stamp: float) -> Rotation:
        body = OPTICAL_TO_BODY @ flight.camera.get_rotation(stamp).T @ OPTICAL_TO_BODY.T
        return Rotation.from_matrix(body) * Rotation.from_rotvec(rng.normal(0, np.radians(0.05), 3))

    frames = ((frame.stamp, frame.image) for frame in flight)
    return flight.camera.calibration, frames, measure_attitude


def write_bag(path: Path, seed: int, photo: np.ndarray, mount: Rotation, offset: float) -> None:
    """Writes the scene with its attitude at 50 Hz."""
    camera, frames, measure_attitude = create_scene(seed, photo)
    k = (camera.matrix - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]).ravel()
    info = MESSAGES.create_message(
        "sensor_msgs/msg/CameraInfo", width=camera.width, height=camera.height, k=k
    )
    attitude_stamp = 0.0
    with open_bag_writer(path) as write:
        write("/camera/camera_info", 100 * 10**9, info)
        for stamp, image in frames:
            while attitude_stamp <= stamp:
                header = MESSAGES.create_header(round((100 + attitude_stamp - offset) * 1e9), "")
                body = measure_attitude(attitude_stamp) * mount.inv()
                message = MESSAGES.create_attitude(header, body.as_quat())
                write("/attitude", round((100 + attitude_stamp) * 1e9), message)
                attitude_stamp += 0.02
            stamp_ns = round((100 + stamp) * 1e9)
            write(
                "/camera/image_raw",
                stamp_ns,
                MESSAGES.create_image(MESSAGES.create_header(stamp_ns, ""), image),
            )


def evaluate_seed(seed: int, photo: np.ndarray) -> list[str]:
    rng = np.random.default_rng([seed, 1])
    mount, offset = Rotation.from_quat(rng.normal(size=4)), rng.uniform(-0.5, 0.5)
    with tempfile.TemporaryDirectory() as directory:
        write_bag(path := Path(directory) / "bag", seed, photo, mount, offset)
        result = align_source(BagSource(path, InputSettings()))
    mount_error = np.degrees((result.mount * mount.inv()).magnitude())
    return [
        SCENES[seed % len(SCENES)],
        f"{mount_error:.2f}",
        f"{np.linalg.norm(result.mount_sigmas_deg):.2f}",
        "yes" if result.is_mount_determined else result.error or "no",
        f"{1e3 * (result.offset - offset):.1f}",
        f"{1e3 * result.offset_sigma:.1f}",
        "yes" if result.is_offset_determined else "no",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path, help="Aerial photographs of the ground.")
    parser.add_argument("--count", type=int, default=9)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    photos = load_photos(arguments.photos)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    header = (
        "Scene",
        "Mount error, degrees",
        "Sigma",
        "Determined",
        "Offset error, ms",
        "Sigma",
        "Determined",
    )
    print_table(header, (evaluate_seed(seed, photos[seed % len(photos)]) for seed in seeds))


if __name__ == "__main__":
    main()
