"""Background threads for disk access and fitting, so that sensing never waits for them."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

logger = logging.getLogger(__name__)


class BackgroundWorker:
    """Runs tasks in order on one thread. A task that fails is logged, and its result is None."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)

    def submit[**P, R](self, task: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R | None]:
        """Queue a call of `task`."""

        def run_task() -> R | None:
            try:
                return task(*args, **kwargs)
            except Exception:
                logger.exception("the background task %s failed", task.__name__)
                return None

        return self._executor.submit(run_task)

    def wait_until_idle(self) -> None:
        """Block until every task that was queued so far has finished."""
        self._executor.submit(int).result()

    def close(self) -> None:
        self._executor.shutdown()
