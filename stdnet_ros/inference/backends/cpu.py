"""The base of the CPU backends. Each subclass only implements the compilation of a graph."""

from abc import abstractmethod
from collections.abc import Sequence
from weakref import WeakValueDictionary

from stdnet_ros.errors import BackendUnavailable, StdnetError, format_error
from stdnet_ros.inference.backends.base import Backend, BackendOptions, Pipeline, Shape, Stage
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.families import get_family


class CpuBackend(Backend):
    precisions: tuple[str, ...] = ("fp32",)
    """The precisions that it supports on this machine, fastest first."""

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        self.bundle, self.options, self.hardware = bundle, options, f"threads: {options.threads}"
        usable = [name for name in self.precisions if name != "int8" or bundle.int8_stages]
        self.precision = usable[0] if options.precision == "auto" else options.precision
        if self.precision not in usable:
            requirement = {
                "bf16": "backend openvino on a CPU with bf16 instructions",
                "int8": "a model from `stdnet calibrate`, and a backend other than torch",
            }[self.precision]
            raise BackendUnavailable(
                f"{self.name} cannot run {bundle.name} in precision {self.precision}, "
                f"which needs {requirement}"
            )
        self._shared_stages: WeakValueDictionary[tuple[str, Shape], Stage] = WeakValueDictionary()
        self._create_pipeline = get_family(bundle).load_on_cpu(self)

    def create_pipeline(self, width: int, height: int) -> Pipeline:
        return self._create_pipeline((width, height))

    def compile_stages(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]:
        """Compiles `graph` once per shape of its first input. Other inputs must be static."""
        try:
            return self._compile_graph(file, graph, shapes)
        except Exception as error:  # the runtimes share no narrower class
            path = self.bundle.directory / file
            raise StdnetError(f"{self.name} cannot load {path}: {format_error(error)}") from error

    def get_shared_stage(self, file: str, graph: bytes, shape: Shape) -> Stage:
        """Compiles a stage, unless the pipeline of another frame size holds an equal one."""
        stage = self._shared_stages.get((file, shape))
        if stage is None:
            stage = self._shared_stages[file, shape] = self.compile_stages(file, graph, [shape])[0]
            stage.run()  # warm-up
        return stage

    @abstractmethod
    def _compile_graph(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]: ...
