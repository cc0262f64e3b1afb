"""Independent tasks on several workers, with a progress bar when they last."""

from __future__ import annotations

import contextlib
import functools
import numbers
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, Literal, ParamSpec, TypeVar

import numpy as np

from .errors import CfstatsError, check_count

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")
Task = TypeVar("Task")
QUIET_SECONDS = 2.0
SPARE_WORKERS = 8  # beyond the machine's cores; more would only take memory
CONTENDED = range(64, 2500)  # terms for which LAPACK starts threads, and ends before they repay it
_FACTORING = threading.Lock()


def seed_sequence(seed: int | None) -> np.random.SeedSequence:
    """The root of every random stream. No seed means 0, so that a script repeats itself."""
    return np.random.SeedSequence(check_count("seed", 0 if seed is None else seed, least=0))


def check_jobs(n_jobs: object) -> None:
    """Refuse anything but None or a count of workers as joblib reads it."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise CfstatsError(f"n_jobs={n_jobs!r} must be a count of workers, or -1 for every core.")
    check_count("n_jobs", abs(int(n_jobs or 1)))


def run_tasks(
    function: Callable[[Task], T],
    tasks: Sequence[Task],
    *,
    label: str,
    n_jobs: int | None = None,
    progress: bool | None = None,
    prefer: Literal["threads", "processes"] = "threads",
) -> list[T]:
    """Apply `function` to each task, and return the answers in order.

    `n_jobs=None` takes joblib's `parallel_config` if that sets a count, and otherwise every
    core. `progress=None` shows a bar once the work has lasted two seconds. Every task runs
    with one BLAS and OpenMP thread, so its numbers do not depend on the count of workers.
    When a task raises, no other starts, and none is still running once the error arrives.
    """
    import joblib

    check_jobs(n_jobs)
    backend, _ = joblib.parallel.get_active_backend(prefer=prefer)
    if n_jobs is None:
        n_jobs = joblib.parallel.get_active_backend()[1] or -1
    if type(backend).__module__ == joblib.parallel.ThreadingBackend.__module__:  # on this machine
        n_jobs = min(n_jobs, joblib.cpu_count() + SPARE_WORKERS)
    # The multiprocessing backend answers only at the end, and cannot pickle a lambda by itself.
    is_basic = isinstance(backend, joblib.parallel.MultiprocessingBackend)
    pool = joblib.Parallel(n_jobs, prefer=prefer, return_as="list" if is_basic else "generator")
    answers, bar, start = [], None, time.monotonic()
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(_one_thread())
        run = joblib.delayed(cleanup.enter_context(_Crew()).run)
        calls = (
            run(Portable(functools.partial(function, task))) if is_basic else run(function, task)
            for task in tasks
        )
        for answer in pool(calls):
            answers.append(answer)
            if bar is not None:
                bar.update()
            elif progress or (progress is None and time.monotonic() - start > QUIET_SECONDS):
                from tqdm.auto import tqdm

                bar = tqdm(desc=label, total=len(tasks), initial=len(answers), leave=False)
                cleanup.callback(bar.close)
    return answers


class _Crew:
    """Stops the tasks on threads together. joblib ends a worker process, but not a thread."""

    def __init__(self) -> None:
        self.changed, self.running, self.stopped = threading.Condition(), 0, False

    def __reduce__(self) -> tuple[type[_Crew], tuple[()]]:
        return _Crew, ()  # another process has a crew of its own

    def __enter__(self) -> _Crew:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self.changed:
            self.stopped = True
            if kind is not KeyboardInterrupt:  # which must not wait for a long fit
                self.changed.wait_for(lambda: not self.running)

    def run(self, function: Callable[..., T], *task: object) -> T | None:
        import joblib

        with self.changed:
            if self.stopped:
                return None
            self.running += 1
        try:
            # Within a task, a learner starts workers only if its own n_jobs says so.
            with _one_thread(), joblib.parallel_config(backend="threading", n_jobs=1):
                return function(*task)
        except BaseException:
            self.stopped = True
            raise
        finally:
            with self.changed:
                self.running -= 1
                self.changed.notify_all()


@contextlib.contextmanager
def factoring(terms: int) -> Iterator[None]:
    """Keep scipy's LAPACK to one thread for a matrix of moderate size.

    numpy and scipy each ship a BLAS, whose threads spin for a while after every call. In a fit
    that alternates between the two, each one's threads would wait for the cores of the other's.
    """
    with contextlib.ExitStack() as cleanup:
        # The limit is the whole process's, so a second caller would take ours for the user's.
        if terms in CONTENDED and _FACTORING.acquire(blocking=False):
            cleanup.callback(_FACTORING.release)
            cleanup.enter_context(_one_thread())
        yield


def _one_thread() -> contextlib.AbstractContextManager[object]:
    return _thread_pools("sklearn" in sys.modules).limit(limits=1)


@functools.cache
def _thread_pools(with_openmp: bool) -> ThreadpoolController:
    """The pools loaded so far. Finding them is slow, and scikit-learn brings OpenMP's."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class Portable(Generic[P, T]):
    """A user's function that still pickles when it is a lambda or a closure."""

    def __init__(self, function: Callable[P, T]) -> None:
        self.function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    def __getstate__(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self.function)

    def __setstate__(self, state: bytes) -> None:
        import cloudpickle

        self.function = cloudpickle.loads(state)
