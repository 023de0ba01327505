"""The recordings of `attitude_faults.py`: each scene is rendered and detected once."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from stdnet_ros import Camera, Detections, Detector
from stdnet_ros.sim.encounter import Encounter, EncounterState, Scene
from stdnet_ros.sim.flight import Flight, FlightSettings
from stdnet_ros.sim.overflight import Overflight
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY

CATEGORIES = "collision", "near miss", "wide miss", "translation"
ATTITUDE_STAMPS = np.arange(-2, 17, 0.02) + 0.007
_BACKGROUNDS = "distant", "low", "featureless", "low"
_MOTIONS = {"shake": (1.5, np.inf), "turn": (0.0, 5.0), "shake and turn": (1.0, 4.0)}


@dataclass(frozen=True, eq=False)
class Recording:
    category: str
    background: str
    motion: str
    rotation_start: float  # seconds
    camera: Camera
    attitudes: Rotation  # at ATTITUDE_STAMPS
    detections: list[Detections]
    states: list[EncounterState]  # empty for the category "translation"


def _record_encounter(detector: Detector, category: str, seed: int, photo: np.ndarray) -> Recording:
    rng = np.random.default_rng([seed, CATEGORIES.index(category)])
    background, motion = _BACKGROUNDS[seed % len(_BACKGROUNDS)], list(_MOTIONS)[seed % 3]
    shake_deg, turn_start = _MOTIONS[motion]
    height = rng.uniform(10, 40) if background == "low" else None
    is_featureless = background == "featureless"
    scene = Scene(photo, is_featureless, height, rng.uniform(8, 25), shake_deg, turn_start)
    span, miss_distance = {
        "collision": (rng.uniform(4, 12), rng.uniform(0.1, 4)),
        "near miss": (11.0, rng.uniform(100, 150)),
        "wide miss": (11.0, rng.uniform(600, 900)),
    }[category]
    encounter = Encounter(int(rng.integers(2**31)), False, span, miss_distance, scene)
    states = list(encounter)
    detections = [detector.detect(encounter.render_frame(state), state.stamp) for state in states]
    attitudes = Rotation.from_quat([encounter.measure_attitude(rng, t) for t in ATTITUDE_STAMPS])
    attitudes = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)) * attitudes
    start = 0.0 if shake_deg else turn_start
    return Recording(
        category, background, motion, start, encounter.camera, attitudes, detections, states
    )


def _record_flight(detector: Detector, seed: int, photo: np.ndarray) -> Recording:
    """Records sideways drift past layered scenery, or a downward view of hilly ground."""
    flight_type = (Flight, Overflight)[seed % 2]
    settings = FlightSettings(seed, 640, 360, seconds=10, rate=(10, 10, 30, 30)[seed % 4])
    flight = flight_type(settings, [photo])
    detections = [detector.detect(frame.image, frame.stamp) for frame in flight]
    rotations = np.array([flight.camera.get_rotation(stamp).T for stamp in ATTITUDE_STAMPS])
    noise = np.random.default_rng(seed).normal(0, np.radians(0.05), (len(rotations), 3))
    attitudes = Rotation.from_matrix(OPTICAL_TO_BODY @ rotations @ OPTICAL_TO_BODY.T)
    attitudes, camera = attitudes * Rotation.from_rotvec(noise), flight.camera.calibration
    background = ("layers", "downward")[seed % 2]
    return Recording("translation", background, "shake", 0.0, camera, attitudes, detections, [])


def load_recordings(
    seeds: range, photos: Sequence[np.ndarray], model: str, cache_directory: Path
) -> Iterator[Recording]:
    """Yields a recording of each category for each seed, from `cache_directory` if it is there."""
    detector = None
    cache_directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for category in CATEGORIES:
            path = cache_directory / f"{category.replace(' ', '_')}_{seed}.pickle"
            if not path.exists():
                detector, photo = detector or Detector(model, threads=1), photos[seed % len(photos)]
                detector.reset()
                if category == "translation":
                    recording = _record_flight(detector, seed, photo)
                else:
                    recording = _record_encounter(detector, category, seed, photo)
                path.write_bytes(pickle.dumps(recording))
            yield pickle.loads(path.read_bytes())
