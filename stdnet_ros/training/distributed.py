"""The device and precision of a run, and the process group that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import cv2
import torch
from torch import distributed, nn

Value = TypeVar("Value")


class DistributedContext:
    """Selects a CUDA device if there is one. Entering it joins the process group."""

    def __init__(self, precision: str = "auto") -> None:
        self.rank, self.world_size = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
        self.core_count = max(cv2.getNumberOfCPUs() // int(os.getenv("LOCAL_WORLD_SIZE", "1")), 1)
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")))
            torch.cuda.set_device(self.device)
            fastest = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        else:  # emulated bf16 is slower than fp32
            fastest = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
        self.precision = fastest if precision == "auto" else precision
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def __enter__(self) -> "DistributedContext":
        if self.world_size > 1:
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        return self

    def __exit__(self, *_: object) -> None:
        if self.world_size > 1:
            distributed.destroy_process_group()

    def __str__(self) -> str:
        return f"{self.world_size} x {self.device.type}, {self.precision}"

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Enables mixed precision, and creates new tensors on the device."""
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        device = nullcontext() if self.device.type == "cpu" else self.device  # it slows each call
        with torch.autocast(self.device.type, dtype, self.precision != "fp32"), device:
            yield

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(module) if self.world_size > 1 else module

    def broadcast(self, value: Value) -> Value:
        """Returns the `value` of rank 0."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]
