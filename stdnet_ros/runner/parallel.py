"""Concurrency for offline runs: prefetching in a thread, and inputs in processes or on Dask."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.utils import memory
from stdnet_ros.utils.signals import Terminated, raise_on_termination

Result = TypeVar("Result")


def prefetch_items(items: Iterator[Result]) -> Iterator[Result]:
    """Yields `items`, none of which may be None, while a thread produces the next one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: next(items, None))
        while (item := future.result()) is not None:
            future = executor.submit(lambda: next(items, None))
            yield item


def map_inputs(
    work: Callable[[Path], Result], paths: Sequence[Path], jobs: int = 1, scheduler: str = ""
) -> Iterator[tuple[Path, Result | Exception]]:
    """Yields each of `paths` in order, with the result of `work` or the error that it raised."""
    task = partial(_run_catching_errors, work)
    if jobs == 1 and not scheduler:
        yield from ((path, task(path)) for path in paths)
        return
    task = partial(_run_in_worker, task)
    with _open_executor(jobs, scheduler) as executor:
        futures = [executor.submit(task, path.absolute()) for path in paths]
        for path, future in tqdm(
            zip(paths, futures, strict=True), "inputs", len(paths), disable=None
        ):
            error = future.exception()
            if isinstance(error, BrokenExecutor):  # a worker died, possibly on another input
                with _open_executor(1, "") as retry_executor:
                    error = (future := retry_executor.submit(task, path.absolute())).exception()
            yield path, StdnetError(f"{path}: {format_error(error)}") if error else future.result()


def _initialize_worker() -> None:
    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which a terminated worker leaks


def _run_in_worker(work: Callable[[Path], Result], path: Path) -> Result:
    """On a signal, removes the temporary files and exits, instead of taking the next input."""
    try:
        with raise_on_termination():
            return work(path)
    except Terminated as termination:
        os._exit(termination.exit_status)


def _run_catching_errors(work: Callable[[Path], Result], path: Path) -> Result | Exception:
    memory.retain_freed_buffers()
    try:
        return work(path)
    except (StdnetError, OSError) as error:
        return error
    except Exception as error:  # a defect in this package or in a library
        return StdnetError(f"{path}: {type(error).__name__}: {format_error(error)}")


@contextmanager
def _open_executor(jobs: int, scheduler: str) -> Iterator[Executor]:
    if not scheduler:
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _initialize_worker)
        try:
            yield pool
        except Terminated:
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise StdnetError(
            '--scheduler needs the cluster extra: pip install ".[cluster]"'
        ) from error
    with Client(scheduler, timeout=10, set_as_default=False) as client:
        yield client.get_executor(pure=False)
