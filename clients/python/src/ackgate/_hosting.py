"""What a worker needs from its process: signals, an event loop, a thread to wait on."""

import asyncio
import concurrent.futures
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_LOOP_CLOSE_TIMEOUT = 1.0


@contextlib.contextmanager
def on_signals(stop: Callable[[], None], hurry: Callable[[], None]) -> Iterator[None]:
    """Handles SIGTERM and SIGINT for a while, if this is the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signalled = False

    def handle(number: int, _frame: object) -> None:
        nonlocal signalled
        # A second SIGTERM is not impatience: wrappers often forward what the group also got.
        (hurry if signalled and number == signal.SIGINT else stop)()
        signalled = True

    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """An event loop on a daemon thread, so that a handler that blocks it cannot stop an exit."""
    started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
    finished: concurrent.futures.Future[None] = concurrent.futures.Future()

    async def main() -> None:
        started.set_result(asyncio.get_running_loop())
        await asyncio.wrap_future(finished)

    def run() -> None:
        try:
            asyncio.run(main())
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run, name="ackgate-loop", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            finished.set_result(None)
        thread.join(_LOOP_CLOSE_TIMEOUT)


def in_thread(call: Callable[[], None]) -> asyncio.Future[None]:
    """Unlike `asyncio.to_thread`, takes no place in the loop's executor and delays no exit."""
    result: concurrent.futures.Future[None] = concurrent.futures.Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            call()
        except BaseException as error:
            result.set_exception(error)
        else:
            result.set_result(None)

    threading.Thread(target=run, name="ackgate-supervisor", daemon=True).start()
    return asyncio.wrap_future(result)
