"""Runs data preparation on all cores."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import cv2
from tqdm import tqdm

Result = TypeVar("Result")


def map_parallel(function: Callable[[Any], Result], jobs: Sequence, title: str) -> list[Result]:
    """Maps a picklable `function` over `jobs` in worker processes, with a progress bar.

    The workers import the main script, which therefore needs a `__name__` guard.
    """
    process_count = min(cv2.getNumberOfCPUs(), len(jobs) // 4)
    if process_count < 2:
        return [function(job) for job in tqdm(jobs, title, disable=None)]
    # A fork of this process would wait forever for the thread pools of FFmpeg or OpenVINO.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", "stdnet_ros.training.data.assets"])
    with ProcessPoolExecutor(process_count, context, cv2.setNumThreads, (1,)) as pool:
        results = pool.map(function, jobs, chunksize=1 + len(jobs) // (32 * process_count))
        return list(tqdm(results, title, len(jobs), disable=None))
