"""One function over many tasks: in this process, in joblib's workers, or on a Dask cluster."""

import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import resource_tracker
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from slstd_agents.harness.user_code import pickle_with_users_code
from slstd_agents.rollout.progress import progress_bar
from slstd_agents.settings import checked

Outcomes = Generator[tuple[int, Any]]  # a task's place, and its result or Failure
WarmUp = Callable[[], object] | None

CONNECT_SECONDS = 10
# Thread limits and Stable-Baselines3's seeds belong to a whole process, which a Dask worker's
# threads share.
_one_task_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Failure:
    """Stands for the result of a task that raised an error, or whose process died.

    Attributes:
        message: The error's type and text.
        details: Its traceback.
    """

    message: str
    details: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def run_all[Task](
    function: Callable[[Task], Any],
    tasks: Iterable[Task],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    description: str = "Running",
    warm_up: WarmUp = None,
    keep_going: bool = False,
    progress: bool = True,
) -> Iterator[tuple[Task, Any]]:
    """Yield `(task, function(task))` as each finishes, with BLAS on one thread throughout.

    Args:
        jobs: The number of processes. None is one for each core, and 1 is this process.
        scheduler: The address of a Dask scheduler, whose workers then run the tasks.
        warm_up: Called once before several workers start, so that they find compiled code in
            the cache and do not each compile it.
        keep_going: Give a `Failure` as the result of a task that fails, and run the rest.
            Otherwise the first failure raises a RuntimeError.
    """
    tasks = list(tasks)
    if jobs is not None and scheduler is not None:
        raise ValueError("give jobs or a scheduler, not both: a cluster has its own workers")
    jobs = joblib.cpu_count() if jobs is None else checked("jobs", jobs, int, 1)
    if not tasks:
        return
    if scheduler is not None:
        outcomes = _on_cluster(function, tasks, scheduler, warm_up)
    elif min(jobs, len(tasks)) > 1:
        outcomes = _in_workers(function, tasks, min(jobs, len(tasks)), warm_up)
    else:
        outcomes = (_attempt(function, place, task) for place, task in enumerate(tasks))
    failed = 0
    with progress_bar(description, len(tasks), show=progress) as update, closing(outcomes):
        for done, (place, result) in enumerate(outcomes, 1):
            if isinstance(result, Failure):
                failed += 1
                if not keep_going:
                    error = RuntimeError(f"task {place + 1} of {len(tasks)}: {result.message}")
                    error.add_note(result.details)
                    raise error
            update(done, f"{failed} failed" if failed else "")
            yield tasks[place], result


def _attempt(function: Callable[[Any], Any], place: int, task: Any) -> tuple[int, Any]:
    import scipy.linalg  # noqa: F401  (a BLAS that is loaded later would escape the limit)

    with _one_task_at_a_time, threadpool_limits(1):
        try:
            return place, function(task)
        except (Exception, SystemExit) as error:
            return place, Failure.of(error)


def _in_workers(
    function: Callable[[Any], Any], tasks: list[Any], jobs: int, warm_up: WarmUp
) -> Outcomes:
    waiting = dict(enumerate(tasks))

    def run(places: list[int]) -> Outcomes:
        # Ctrl-C reaches the workers too. They leave it to this process, which ends them.
        backend = joblib.parallel.LokyBackend(
            inner_max_num_threads=1,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )
        pool = joblib.Parallel(
            jobs, backend, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        with ExitStack() as stack:
            with _holding_interrupts():
                outcomes = pool(joblib.delayed(_attempt)(function, p, tasks[p]) for p in places)
                stack.callback(_cancel, outcomes)
            for place, result in outcomes:
                del waiting[place]
                yield place, result

    if warm_up is not None:
        warm_up()
    while waiting:
        try:
            yield from run(list(waiting))
        except BrokenProcessPool:
            # A dying worker takes the pool with it. Find the culprit among the tasks under way.
            for place in list(waiting)[:jobs]:
                try:
                    yield from run([place])
                except BrokenProcessPool as error:
                    del waiting[place]
                    yield place, Failure("its process crashed or ran out of memory", str(error))


@contextmanager
def _holding_interrupts() -> Iterator[None]:
    """Put off Ctrl-C. Processes that start meanwhile inherit the block, and so import in peace."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    resource_tracker.ensure_running()  # starting it would lift the block
    held = []
    # Another thread may still take the signal, so the handler must wait too.
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if held:
        signal.raise_signal(signal.SIGINT)


def _cancel(outcomes: Outcomes) -> None:
    with warnings.catch_warnings(action="ignore"):  # joblib's, about the tasks that it drops
        outcomes.close()


def _on_cluster(
    function: Callable[[Any], Any], tasks: list[Any], address: str, warm_up: WarmUp
) -> Outcomes:
    try:
        from distributed import Client, as_completed
        from distributed.comm import resolve_address
    except ImportError as error:
        raise ImportError(
            "a scheduler needs Dask: install this project with its 'dask' extra"
        ) from error
    try:
        resolve_address(address)  # a Client that meets a malformed address hangs as it closes
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with closing(client):  # which cancels the tasks that have not started
        if warm_up is not None:
            client.submit(_call_pickled, *pickle_with_users_code([warm_up]), pure=False).result()
        calls = pickle_with_users_code(
            partial(_attempt, function, *pair) for pair in enumerate(tasks)
        )
        places = {
            client.submit(_call_pickled, call, pure=False, priority=-place): place
            for place, call in enumerate(calls)
        }
        for future in as_completed(places, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # the task's worker died, or could not read it
                outcome = places[future], Failure.of(error)
            yield outcome


def _call_pickled(call: bytes) -> Any:
    return pickle.loads(call)()
