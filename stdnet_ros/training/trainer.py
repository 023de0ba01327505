"""The training loop, with its checkpoints and curves."""

import itertools
import math
import pickle
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from stdnet_ros.errors import StdnetError
from stdnet_ros.training.data.crops import Cropper
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.data.hard_negatives import HardNegativePool
from stdnet_ros.training.data.types import Batch, CropLocation
from stdnet_ros.training.distributed import DistributedContext
from stdnet_ros.training.families import TrainingFamily
from stdnet_ros.training.optimizer import Optimizer, compute_learning_rate
from stdnet_ros.utils.atomic import write_atomically

CHECKPOINT_INTERVAL_S = 60.0
_LOG_INTERVAL_STEPS = 20


class _BatchDataset(Dataset):
    def __init__(self, cropper: Cropper) -> None:
        self._cropper = cropper

    def __getitem__(self, request: Any) -> Batch | Exception:
        try:
            return self._cropper.create_batch(*request)
        except (StdnetError, OSError) as error:  # DataLoader would add the worker's traceback
            return error


class Trainer:
    """Trains `family.model`, resuming from the checkpoint in `directory` if there is one."""

    def __init__(
        self,
        family: TrainingFamily,
        data: TrainingData,
        context: DistributedContext,
        directory: Path,
        cache_directory: Path | None = None,
    ) -> None:
        self.family, self.context, self.directory = family, context, directory
        self.config = config = family.config
        self.step, self.elapsed_s, self.hard_negatives = 0, 0.0, HardNegativePool()
        family.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizer = Optimizer(family.model, config.optimiser, config.weight_decay)
        self._settings = config.get_checkpoint_settings() | {"data": data.compute_fingerprint()}
        self._checkpoint_path = directory / "checkpoint.pt"
        # Rank 0 reads it, since other machines need not share its file system.
        if state := context.broadcast(None if context.rank else self._read_checkpoint()):
            self._restore_checkpoint(state)
        self.cropper = Cropper(family, data, cache_directory or directory / "cache")

    @property
    def progress(self) -> float:
        limit_s, step_count = 60 * self.config.minutes, self.config.steps + self.config.polish_steps
        return min(self.elapsed_s / limit_s if limit_s else self.step / step_count, 1)

    def run_steps(self, worker_count: int) -> Iterator[dict[str, float]]:
        """Runs the remaining steps, and yields the scalars of each."""
        context = self.context
        cv2.setNumThreads(1)  # OpenCV's thread pool does not survive a fork
        loader = DataLoader(
            _BatchDataset(self.cropper),
            batch_size=None,
            sampler=map(self._request_batch, itertools.count(self.step)),
            num_workers=worker_count,
            multiprocessing_context="fork" if worker_count else None,
            pin_memory=context.device.type == "cuda",  # its thread also unpickles the batches
        )
        module = context.wrap_ddp(self.family.train())
        start, saved_s = time.monotonic() - self.elapsed_s, self.elapsed_s
        for batch in loader:
            if isinstance(batch, Exception):
                raise batch
            torch.manual_seed(self.config.seed + self.step + (context.rank << 32))
            with context.autocast():
                losses, background = module(batch)
            self.hard_negatives.add_false_positives(batch, background.detach().cpu().numpy())
            loss = torch.stack(list(losses.values())).sum()
            learning_rate = compute_learning_rate(self.config, self.step, self.progress)
            scalars = {f"loss/{k}": v.item() for k, v in (losses | {"total": loss}).items()}
            if not math.isfinite(scalars["loss/total"]):
                raise StdnetError(f"step {self.step} diverged; try a lower learning_rate")
            self._optimizer.step(loss, learning_rate, context)
            self.step, self.elapsed_s = self.step + 1, context.broadcast(time.monotonic() - start)
            if self.progress == 1 or self.elapsed_s - saved_s > CHECKPOINT_INTERVAL_S:
                self.save_checkpoint()
                saved_s = self.elapsed_s
            yield scalars | {"learning_rate": learning_rate}
            if self.progress == 1:
                break

    def run_to_end(self, worker_count: int | None = None) -> None:
        """Runs the remaining steps, with a progress bar and TensorBoard curves on rank 0."""
        if self.progress == 1:
            return
        core_count = self.context.core_count
        if worker_count is None:  # on a CPU, the workers share the cores with the model
            on_cpu = min(core_count // (2 if self.config.composite_share else 6), 8)
            worker_count = on_cpu if self.context.device.type == "cpu" else min(core_count - 1, 32)
        torch.set_num_threads(max(core_count - worker_count, 1))
        if self.context.rank:
            for _ in self.run_steps(worker_count):
                pass
            return
        total = None if self.config.minutes else self.config.steps + self.config.polish_steps
        sums, title = Counter[str](), f"training ({self.context})"
        with (
            SummaryWriter(self.directory / "curves", "", self.step + 1, flush_secs=30) as writer,
            tqdm(desc=title, total=total, initial=self.step, mininterval=1) as bar,
        ):
            for scalars in self.run_steps(worker_count):
                sums.update(scalars | {"count": 1})
                if self.step % _LOG_INTERVAL_STEPS == 0 or self.progress == 1:
                    count = sums.pop("count")
                    for name, value in sums.items():
                        writer.add_scalar(name, value / count, self.step)
                    bar.set_postfix(loss=sums["loss/total"] / count, refresh=False)
                    bar.total = round(self.step / self.progress)
                    sums.clear()
                bar.update()

    def save_checkpoint(self) -> None:
        if self.context.rank:
            return
        state = {
            "recipe": self._settings,
            "step": self.step,
            "seconds": self.elapsed_s,
            "model": self.family.model.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "negatives": list(map(tuple, self.hard_negatives.locations)),
        }
        with write_atomically(self._checkpoint_path) as partial_path:
            torch.save(state, partial_path)

    def _request_batch(self, step: int) -> tuple[np.random.Generator, int, list[CropLocation]]:
        """Runs in the main process, which owns the hard negatives."""
        rng = np.random.default_rng([self.config.seed, step, self.context.rank])
        count = rng.binomial(self.family.get_batch_shape(step)[0], self.config.mined_share)
        return rng, step, self.hard_negatives.sample_locations(rng, count)

    def _read_checkpoint(self) -> dict[str, Any] | None:
        if not self._checkpoint_path.exists():
            return None
        try:
            return torch.load(self._checkpoint_path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, KeyError, pickle.UnpicklingError) as error:
            raise StdnetError(f"{self._checkpoint_path} is not a readable checkpoint") from error

    def _restore_checkpoint(self, state: dict[str, Any]) -> None:
        for name in self._settings | state["recipe"]:
            if self._settings.get(name) != state["recipe"].get(name):
                raise StdnetError(
                    f"{self.directory} holds a run of another recipe, whose {name} differs; "
                    "choose another --out"
                )
        self.step, self.elapsed_s = state["step"], state["seconds"]
        self.family.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimiser"])
        self.hard_negatives.locations.extend(map(CropLocation._make, state["negatives"]))
