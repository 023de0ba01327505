"""Threat levels and the consistency of the reported sigmas, on rendered encounters, end to end.

python benchmarks/encounters.py [--count 200]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from common import print_table
from tqdm import tqdm

from stdnet_ros import Camera, Detector, Threat, Track, Tracker
from stdnet_ros.core.boxes import contains_points, get_centres, get_sizes
from stdnet_ros.sim.encounter import Encounter, EncounterState


def compute_normalised_errors(
    track: Track, state: EncounterState, camera: Camera
) -> Iterator[tuple[str, float]]:
    """Yields the name of each valid estimate, and its error divided by its reported sigma."""
    (x, y, z), bearing = state.ray, track.bearing
    yield "Azimuth", (bearing.azimuth - np.arctan2(-x, z)) / bearing.azimuth_sigma
    yield "Elevation", (bearing.elevation - np.arcsin(-y)) / bearing.elevation_sigma
    edge_points = np.column_stack([state.box[::2], [get_centres(state.box)[1]] * 2])
    left, right = camera.unproject_pixels(edge_points)
    yield "Angular width", (bearing.width - np.arccos(min(left @ right, 1))) / bearing.size_sigma
    if rate := track.line_of_sight_rate:
        for error in (rate.vector - state.line_of_sight_rate)[:2]:
            yield "Line-of-sight rate", error / rate.sigma
    if looming := track.looming:
        error = looming.inverse_time_to_contact - state.inverse_time_to_contact
        yield "Inverse time to contact", error / looming.sigma


def evaluate_encounter(detector: Detector, seed: int, collides: bool) -> Iterator[tuple[str, bool]]:
    """Yields the name of a criterion and an outcome, once per encounter or once per frame."""
    encounter = Encounter(seed, collides)
    tracker, threats, is_resolved_early = Tracker(encounter.camera), [], False
    detector.reset()
    for state in encounter:
        tracker.attitude.add(state.stamp, state.attitude)
        is_resolved_early |= bool(get_sizes(state.box)[0] >= 4 and state.time_to_go >= 6)
        label = state.box[None] + np.array([-3, -3, 3, 3])
        for track in tracker.update(detector.detect(encounter.render_frame(state), state.stamp)):
            if track.confirmed and contains_points(label, get_centres(track.box[None])).all():
                threats.append((state.time_to_go, track.threat))
                for name, error in compute_normalised_errors(track, state, encounter.camera):
                    yield f"{name}: errors within two sigmas", abs(error) <= 2

    def get_threats_until(time_to_go: float) -> list[Threat]:
        return [threat for time, threat in threats if time >= time_to_go]

    if collides:
        if is_resolved_early:
            has_warned = any(threat >= Threat.POSSIBLE for threat in get_threats_until(5))
            yield "Collisions, 4 px wide at 6 s: POSSIBLE by 5 s", has_warned
        yield "Collisions: COLLISION by 2 s", Threat.COLLISION in get_threats_until(2)
        for threat in get_threats_until(1):
            yield "Collisions: frames reported CLEAR, until 1 s", threat == Threat.CLEAR
    else:
        yield "Misses: ever COLLISION", Threat.COLLISION in get_threats_until(0)
        for threat in get_threats_until(0):
            yield "Misses: frames reported CLEAR", threat == Threat.CLEAR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--model", default="stdnet-lite")
    arguments = parser.parse_args()
    detector, outcomes = Detector(arguments.model), defaultdict(list)
    for index in tqdm(range(arguments.count), disable=None):
        collides = index < arguments.count / 2
        for name, outcome in evaluate_encounter(detector, arguments.first_seed + index, collides):
            outcomes[name].append(outcome)
    names = sorted(outcomes, key=lambda name: ("sigmas" in name, name))
    rows = [(name, f"{np.mean(outcomes[name]):.1%}", len(outcomes[name])) for name in names]
    print_table(("Criterion", "Fraction", "Samples"), rows)


if __name__ == "__main__":
    main()
