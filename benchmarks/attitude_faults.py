"""Threat levels and status under attitude and calibration faults, end to end.

python benchmarks/attitude_faults.py PHOTOS... --cache DIR [--count 24]

Each scene is detected once and stored in DIR, and every fault is applied to those detections.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from attitude_scenes import ATTITUDE_STAMPS, Recording, load_recordings
from common import print_table
from scipy.spatial.transform import Rotation

from stdnet_ros import Threat, Tracker
from stdnet_ros.core.boxes import contains_points, get_centres
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.sim.export import load_photos
from stdnet_ros.tracking.status import Cause, Level

_ENU_TO_NED = Rotation.from_matrix([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
_ATTITUDE_WAIT_S = 0.1  # as the tracker node waits


@dataclass(frozen=True)
class Fault:
    convert_attitudes: Callable[[Rotation], Rotation] = lambda attitudes: attitudes
    convert_matrix: Callable[[np.ndarray], np.ndarray] = lambda matrix: matrix
    delay: float = 0.0
    sample_step: int = 1  # of the 50 Hz samples


def rotate_body(axis: str, degrees: float) -> Fault:
    return Fault(lambda attitudes: attitudes * Rotation.from_euler(axis, degrees, degrees=True))


def scale_matrix(focal_scale: float, centre_scale: float) -> Fault:
    scales = np.array([[focal_scale, 1, centre_scale], [1, focal_scale, centre_scale], [1, 1, 1]])
    return Fault(convert_matrix=lambda matrix: matrix * scales)


FAULTS = {
    "NED/FRD": Fault(lambda q: _ENU_TO_NED * q * Rotation.from_euler("x", np.pi)),
    "Order w, x, y, z": Fault(lambda q: Rotation.from_quat(np.roll(q.as_quat(), 1, axis=1))),
    "Inverted": Fault(Rotation.inv),
    "Frozen": Fault(lambda q: q[[0] * len(q)]),
    "Mount pitch 45 degrees": rotate_body("y", 45),
    "Mount pitch 15 degrees": rotate_body("y", 15),
    "Mount yaw 90 degrees": rotate_body("z", 90),
    "100 ms late": Fault(delay=0.1),
    "300 ms late": Fault(delay=0.3),
    "1 s early": Fault(delay=-1.0),
    "2 Hz": Fault(sample_step=25),
    "4 Hz": Fault(sample_step=13),
    "K is the identity": Fault(convert_matrix=lambda _: np.eye(3)),
    "K transposed": Fault(convert_matrix=np.transpose),
    "K in millimetres": scale_matrix(0.004, 1),
    "K for half the resolution": scale_matrix(0.5, 0.5),
    "Focal length halved": scale_matrix(0.5, 1),
}


@dataclass(frozen=True)
class Outcome:
    threats: list[tuple[float, Threat]]  # time to go and level, while the aircraft is tracked
    degraded_stamps: list[float]  # of frames that are DEGRADED by attitude or calibration
    reasons: list[str]

    def get_warning_time(self, level: Threat) -> float:
        return max((time for time, threat in self.threats if threat >= level), default=0.0)


def replay_recording(recording: Recording, fault: Fault, has_frame_info: bool = True) -> Outcome:
    camera = replace(recording.camera, matrix=fault.convert_matrix(recording.camera.matrix))
    tracker, outcome = Tracker(camera), Outcome([], [], [])
    quaternions = fault.convert_attitudes(recording.attitudes).as_quat()
    samples = list(zip(ATTITUDE_STAMPS + fault.delay, quaternions, strict=True))
    samples = samples[:: fault.sample_step][::-1]
    for index, detections in enumerate(recording.detections):
        while samples and samples[-1][0] <= detections.stamp + _ATTITUDE_WAIT_S:
            tracker.attitude.add(*samples.pop())
        tracker.clock = lambda stamp=detections.stamp: stamp
        tracks = tracker.update(
            replace(detections, info=FrameInfo()) if not has_frame_info else detections
        )
        status = tracker.status()
        if status.level != Level.OK and status.causes & (Cause.NO_ATTITUDE | Cause.NO_CALIBRATION):
            outcome.degraded_stamps.append(detections.stamp)
            outcome.reasons.append(status.reason)
        for track in tracks if recording.states else ():
            state = recording.states[index]
            label = state.box[None] + np.array([-3, -3, 3, 3])
            if track.confirmed and contains_points(label, get_centres(track.box[None])).all():
                outcome.threats.append((state.time_to_go, track.threat))
    return outcome


def format_clear_fraction(outcomes: list[Outcome]) -> str:
    flags = [threat == Threat.CLEAR for outcome in outcomes for _, threat in outcome.threats]
    return f"{np.mean(flags):.1%} of {len(flags)}"


def evaluate_correct_input(recordings: list[Recording], has_frame_info: bool) -> list[str]:
    outcomes: dict[str, list[Outcome]] = {}
    for recording in recordings:
        outcome = replay_recording(recording, Fault(), has_frame_info)
        outcomes.setdefault(recording.category, []).append(outcome)
    degraded_count = sum(len(o.degraded_stamps) for group in outcomes.values() for o in group)
    frame_count = sum(len(recording.detections) for recording in recordings)
    return [
        *(
            format_clear_fraction(outcomes[category])
            for category in ("collision", "near miss", "wide miss")
        ),
        *(
            f"{np.mean([outcome.get_warning_time(level) for outcome in outcomes['collision']]):.2f}"
            for level in (Threat.POSSIBLE, Threat.COLLISION)
        ),
        f"{degraded_count / frame_count:.2%} of {frame_count}",
    ]


def evaluate_fault(collisions: list[Recording], fault: Fault) -> Iterator[str]:
    for has_frame_info in True, False:
        outcomes = [replay_recording(recording, fault, has_frame_info) for recording in collisions]
        yield format_clear_fraction(outcomes)
        is_prompt = np.array(
            [
                min(outcome.degraded_stamps, default=np.inf) <= recording.rotation_start + 3
                for outcome, recording in zip(outcomes, collisions, strict=True)
            ]
        )
        has_texture = np.array([recording.background != "featureless" for recording in collisions])
        for group in (
            [is_prompt[has_texture], is_prompt[~has_texture]] if has_frame_info else [is_prompt]
        ):
            yield f"{group.sum()} of {len(group)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path, help="Aerial photographs of the ground.")
    parser.add_argument(
        "--cache", type=Path, required=True, help="Directory for one model's detections."
    )
    parser.add_argument("--count", type=int, default=24, help="Scenes of each category.")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--model", default="stdnet-lite")
    parser.add_argument("--faults", nargs="*", choices=list(FAULTS), default=list(FAULTS))
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    photos = load_photos(arguments.photos)
    recordings = list(load_recordings(seeds, photos, arguments.model, arguments.cache))
    header = "Correct input", "CLEAR: collisions", "100 to 150 m", "Over 600 m"
    inputs = {"With frame_info": True, "Detections only": False}
    print_table(
        (*header, "Mean s to go: POSSIBLE", "COLLISION", "DEGRADED"),
        ((name, *evaluate_correct_input(recordings, flag)) for name, flag in inputs.items()),
    )
    collisions = [recording for recording in recordings if recording.category == "collision"]
    header = "Fault", "CLEAR", "DEGRADED in 3 s: texture", "Featureless sky"
    print_table(
        (*header, "Detections only: CLEAR", "DEGRADED in 3 s"),
        ((name, *evaluate_fault(collisions, FAULTS[name])) for name in arguments.faults),
    )


if __name__ == "__main__":
    main()
