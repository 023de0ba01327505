import signal
import subprocess
import sys
import time

import cv2
import pytest


@pytest.mark.parametrize("job_count", [1, 2])
def test_sigterm_leaves_no_partial_output(simulated_frames, tmp_path, job_count):
    cv2.imwrite(str(tmp_path / "frame.png"), simulated_frames[0].image)
    (tmp_path / "first").mkdir()
    for number in range(5000):
        (tmp_path / f"first/{number}.png").symlink_to(tmp_path / "frame.png")
    arguments = f"-m stdnet_ros track first --out out --format mot,video,bag --jobs {job_count}"
    command, deadline = [sys.executable, *arguments.split()], time.monotonic() + 120
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            while len(list(tmp_path.glob("out/.partial-*"))) < 3:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            process.terminate()
        _, stderr = process.communicate(timeout=30)
    assert (process.returncode, stderr) == (128 + signal.SIGTERM, "")
    assert list((tmp_path / "out").iterdir()) == []
