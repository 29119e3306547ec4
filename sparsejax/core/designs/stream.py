"""The host's side of an X that is not on the device. It hands a running program the parts it asks for."""

import abc
import contextlib
import contextvars
import functools
import itertools
import logging
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sparsejax.core.device.compiling import tracing
from sparsejax.core.lanes import report

MOST_BY_READING = 0.65  # Of a progress bar. The number of passes is a guess, so the solver has the last word.

# A program knows a stream by its number, so one program serves every X of a shape.
_streams: weakref.WeakValueDictionary[int, "Stream"] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_reader = ThreadPoolExecutor(1, "sparsejax-reader")
_failures: dict[int, BaseException] = {}  # By thread that was streaming: what has ended its programs.
_watchers: dict[int, Callable[[int], None]] = {}  # Likewise: what is told of the bytes that they read.


class Stream(abc.ABC):
    """A matrix whose rows are read on demand."""

    def __init__(self) -> None:
        self.number, self.rows_read = next(_numbers), 0
        self._ahead: dict[bytes, Future[np.ndarray]] = {}
        self._owner = threading.get_ident()
        _streams[self.number] = self
        logging.getLogger("jax._src.callback").addFilter(_is_from_elsewhere)

    @abc.abstractmethod
    def read(self, index: np.ndarray) -> np.ndarray:
        """The rows at `index` (k,), in a new array. It may be called from any thread."""

    def rows(self, index: np.ndarray) -> np.ndarray:
        """`read`, and counted."""
        self.rows_read += len(index)
        return self.read(index)

    def across(self, index: np.ndarray) -> np.ndarray:
        """The columns at `index` (k,), as rows, if a design reads it that way too."""
        raise NotImplementedError

    def handle(self) -> Any:
        """What a design holds in its place. The stream lives for as long as this does."""
        self._owner = threading.get_ident()
        self._ahead.clear()
        _failures.pop(self._owner, None)
        handle = np.array(self.number, np.int32)
        weakref.finalize(handle, Stream._release, self)
        return handle

    def callback(self) -> Callable[..., np.ndarray]:
        """`serve`. A caller's own program may outlive the handle, so it holds the stream through this."""
        return functools.partial(_serve_own, self) if tracing() else serve

    def _release(self) -> None:
        self._ahead.clear()

    def fetch(self, index: np.ndarray, following: np.ndarray) -> np.ndarray:
        """The rows at `index`, with zeros for a −1. Those `following` are read while these are in use."""
        begun = self._ahead.pop(index.tobytes(), None)
        if (following >= 0).any():
            self._ahead[following.tobytes()] = _reader.submit(self._padded, following)
        return self._padded(index) if begun is None else begun.result()

    def _padded(self, index: np.ndarray) -> np.ndarray:
        found = self.rows(index[index >= 0])
        if len(found) == len(index):
            return found
        rows = np.zeros((len(index), found.shape[1]), found.dtype)
        rows[index >= 0] = found
        return rows


def serve(handle: Any, index: Any, following: Any, across: bool = False) -> np.ndarray:
    """The callback of a program. Under `vmap` each argument has leading axes."""
    stream, index = _streams[int(np.ravel(handle)[0])], np.asarray(index)
    try:
        if stream._owner in _failures:
            raise InterruptedError("The fit has ended.")
        rows = stream.across(index.ravel()) if across else stream.fetch(index.ravel(), np.ravel(following))
    except BaseException as error:
        _failures.setdefault(stream._owner, error)
        raise
    if watcher := _watchers.get(stream._owner):
        watcher(rows.nbytes)
    return rows.reshape(*index.shape, rows.shape[1])


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    """JAX logs what a callback raises. A stream's errors reach the caller, and so need no second telling."""
    frames = traceback.walk_tb(record.exc_info[2] if record.exc_info else None)
    return all(frame.f_code is not serve.__code__ for frame, _ in frames)


def _serve_own(stream: Stream, *arguments: Any, **options: Any) -> np.ndarray:
    return serve(*arguments, **options)


@contextlib.contextmanager
def streaming() -> Iterator[None]:
    """Raise what a stream raised inside a program, which JAX would wrap; and let Ctrl-C end that program."""
    here = threading.get_ident()
    _failures.pop(here, None)
    try:
        yield
    except KeyboardInterrupt as interrupt:
        _failures[here] = interrupt
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "\nKeyboardInterrupt" in str(error):  # It came while JAX's own part of a callback ran.
            _failures.setdefault(here, KeyboardInterrupt())
        if (cause := _failures.get(here)) is None:
            raise
        raise cause from None


@contextlib.contextmanager
def reporting_reads(expected: float) -> Iterator[None]:
    """Count the bytes that are streamed as progress, since a solver may not report for many passes."""
    here, context, total = threading.get_ident(), contextvars.copy_context(), 0

    def watch(count: int) -> None:
        nonlocal total
        total += count
        context.copy().run(report, min(total / expected, MOST_BY_READING))

    _watchers[here] = watch
    try:
        yield
    finally:
        _watchers.pop(here, None)


class Stamp:
    """A file as it was when it was first read."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self._first = self._state()

    def check(self) -> None:
        if self._state() != self._first:
            raise OSError(
                f"{self.path} has changed since it was opened, and X is still on disk. Read it again."
            )

    def _state(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"{self.path} is gone, and X is still on disk. Put it back, or read it from where it now is."
            ) from None
        return status.st_size, status.st_mtime_ns
