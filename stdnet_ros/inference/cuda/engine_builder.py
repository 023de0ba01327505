"""Builds engines in a child process, so that a crash or an OOM kill cannot stop the detector."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from dataclasses import asdict
from functools import partial
from typing import IO

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.backends.base import BackendOptions
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.cuda.device import Device
from stdnet_ros.inference.cuda.engine_cache import EngineSet


class EngineBuild:
    """A running build. It reports progress on stderr, and is killed when this is collected."""

    def __init__(self, engines: EngineSet) -> None:
        arguments = [str(engines.bundle.directory.resolve()), asdict(engines.options), engines.size]
        self._stdout = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps(arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        weakref.finalize(self, _kill_process, self.process, self._stdout)

    def describe_failure(self) -> str:
        """Returns why the engines cannot be loaded. The process must have exited."""
        self._stdout.seek(0)
        status = self.process.returncode
        if status == 1 and (lines := self._stdout.read().splitlines()):
            return lines[-1]
        return f"the builder exited with status {status}" if status else "the engines do not load"


def _kill_process(process: subprocess.Popen, stdout: IO[str]) -> None:
    process.kill()
    process.wait()
    stdout.close()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(10)  # the frames that run on the CPU during the build have priority
    model, options, size = json.loads(sys.argv[1])
    try:
        engines = EngineSet(Device(), Bundle.open(model), BackendOptions(**options), tuple(size))
        engines.build_engines(partial(print, "TensorRT, {}x{}:".format(*size), file=sys.stderr))
    except (StdnetError, OSError) as error:
        print(format_error(error))
        sys.exit(1)
