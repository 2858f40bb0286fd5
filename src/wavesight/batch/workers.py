"""Mapping a function over many items, on local processes or a Dask cluster."""

import logging
import multiprocessing
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from os import process_cpu_count
from typing import Any

from wavesight.core.errors import WavesightError

logger = logging.getLogger(__name__)

PENDING_ITEMS_PER_WORKER = 4  # Enough to keep a worker busy, few enough to bound memory.
CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 60
FETCH_TIMEOUT_S = 60


def map_in_parallel[Value](
    function: Callable[[str], Value], items: Sequence[str], *, jobs: int | None, scheduler: str | None
) -> Iterator[Value | None]:
    """Yield `function(item)` in order; None for an item whose worker dies again when it is retried alone."""
    if scheduler:
        return _map_on_cluster(function, items, scheduler)
    worker_count = min(jobs or process_cpu_count() or 1, len(items))
    return _map_on_processes(function, items, worker_count) if worker_count > 1 else map(function, items)


@contextmanager
def _open_process_pool(worker_count: int) -> Iterator[ProcessPoolExecutor]:
    """Neither kind of pool imports `__main__` again, so the calling script needs no guard."""
    # Forked workers start without repeating the imports, but could inherit a lock that another thread holds.
    if sys.platform == "linux" and threading.active_count() == 1:
        context = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(worker_count, context, signal.signal, (signal.SIGTERM, signal.SIG_DFL))
        stop_workers = pool.terminate_workers
    else:
        from joblib.externals import loky

        pool = loky.ProcessPoolExecutor(worker_count)
        stop_workers = partial(pool.shutdown, kill_workers=True)
    with pool:
        try:
            yield pool
        except SystemExit, KeyboardInterrupt:
            stop_workers()
            raise


def _map_on_processes[Value](
    function: Callable[[str], Value], items: Sequence[str], worker_count: int
) -> Iterator[Value | None]:
    remaining = deque(items)
    while remaining:
        futures: deque[Future[Value]] = deque()
        try:
            with _open_process_pool(worker_count) as pool:
                try:
                    while remaining:
                        next_items = islice(remaining, len(futures), PENDING_ITEMS_PER_WORKER * worker_count)
                        futures.extend(pool.submit(function, item) for item in next_items)
                        yield futures.popleft().result()
                        remaining.popleft()
                except GeneratorExit:
                    for future in futures:
                        future.cancel()
                    raise
        except BrokenExecutor:
            # Any pending item may be the cause, so the first is retried in isolation.
            logger.info("a worker process died; retrying the pending items")
            with _open_process_pool(1) as pool:
                future = pool.submit(function, remaining.popleft())
                value = None if future.exception() else future.result()
            yield value


def _map_on_cluster[Value](
    function: Callable[[str], Value], items: Sequence[str], address: str
) -> Iterator[Value | None]:
    try:
        from distributed import Client, KilledWorker, wait
    except ImportError as error:
        raise WavesightError("--scheduler needs Dask; install the extra: uv sync --extra cluster") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S)
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise WavesightError(f"no Dask scheduler with workers at {address}; check the address") from error
    with client:
        remaining = deque(items)
        futures: deque[Any] = deque()
        while remaining:
            max_pending = max(PENDING_ITEMS_PER_WORKER * sum(client.nthreads().values()), len(futures), 1)
            next_items = islice(remaining, len(futures), max_pending)
            futures.extend(client.submit(function, item, pure=False) for item in next_items)
            item, future, value = remaining.popleft(), futures.popleft(), None
            for is_retry in (False, True):
                if is_retry:  # Dask fails every task that was queued on a dead worker, so retry in isolation.
                    wait(list(futures))
                    future = client.submit(function, item, pure=False)
                wait(future)
                try:
                    # If a worker dies while it holds a finished result, Dask can wait for it forever.
                    value = future.result(timeout=FETCH_TIMEOUT_S)
                    break
                except (KilledWorker, TimeoutError) as error:
                    logger.info("a Dask worker died with a pending item: %r", error)
            yield value
