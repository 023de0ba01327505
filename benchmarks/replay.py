"""Speed and peak memory of a whole `stdnet eval` process on raw 720p bags at 30 Hz.

python benchmarks/replay.py [--seconds 10] [--scratch DIR]

The longer bag has ten times --seconds, and needs 0.83 GB of scratch space per unit of --seconds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from common import make_ping_pong, print_table

from stdnet_ros.sim.export import write_flight_bag
from stdnet_ros.sim.flight import Flight, FlightSettings, SimulatedFrame

BAG_NAMES = {"MCAP": "flight.mcap", "sqlite3": "flight"}


class LoopedFlight(Flight):
    """Loops a flight of 2 s for `duration_s`, because rendering is slower than evaluation."""

    def __init__(self, duration_s: float) -> None:
        super().__init__(FlightSettings(seed=1, seconds=2))
        self._frame_count = round(30 * duration_s)

    def __iter__(self) -> Iterator[SimulatedFrame]:
        frames = make_ping_pong(list(super().__iter__()))
        return (replace(frames[n % len(frames)], stamp=n / 30) for n in range(self._frame_count))


def measure_eval(storage: str, duration_s: float, scratch_directory: Path | None) -> tuple:
    with tempfile.TemporaryDirectory(dir=scratch_directory) as directory:
        bag_path = f"{directory}/{BAG_NAMES[storage]}"
        # A subprocess records the bag, because a child inherits its parent's peak memory.
        subprocess.run(
            [sys.executable, __file__, "--record", str(duration_s), bag_path], check=True
        )
        os.sync()
        command = [
            sys.executable,
            "-m",
            "stdnet_ros",
            "eval",
            bag_path,
            "--out",
            f"{directory}/out",
        ]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        elapsed_s = time.perf_counter() - start
    if status:
        sys.exit("stdnet eval failed")
    peak_mb = round(usage.ru_maxrss * 1024 / 1e6)
    return storage, f"{duration_s:g}", f"{elapsed_s:.1f}", f"{duration_s / elapsed_s:.1f}", peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--record", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        return write_flight_bag(LoopedFlight(float(arguments.record[0])), Path(arguments.record[1]))
    rows = (
        measure_eval(storage, factor * arguments.seconds, arguments.scratch)
        for storage in BAG_NAMES
        for factor in (1, 10)
    )
    print_table(("Bag", "Duration, s", "Elapsed, s", "Times real time", "Peak RSS, MB"), rows)


if __name__ == "__main__":
    main()
