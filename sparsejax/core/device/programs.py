"""Where a kernel's compiled program comes from: memory, then the disk, and last the compiler.

Loading and compiling run on threads, so that programs which are asked for early are made side by side.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from sparsejax.core.device import cache
from sparsejax.core.device.hardware import device, hardware

try:
    from jax.experimental import serialize_executable
except ImportError:  # JAX does not guarantee it, and without it nothing is kept on disk.
    serialize_executable = None  # type: ignore[assignment]

_programs: collections.OrderedDict[Hashable, "Program"] = collections.OrderedDict()
_lock = threading.Lock()
_threads, _saver = ThreadPoolExecutor(4, "sparsejax"), ThreadPoolExecutor(1, "sparsejax")


class Program(NamedTuple):
    """A compiled function from a list of arrays to a list of arrays."""

    structure: Any  # Of its result, as a pytree,
    results: list[tuple[Any, ...]]  # and the shape, dtype and weak type of each array in that.
    executable: Future[Any]


def remembered(key: Hashable, make: Callable[[], Any]) -> Any:
    """What `make` gave for this key, if that is among the most recently used."""
    with _lock:
        if key in _programs:
            _programs.move_to_end(key)
            return _programs[key]
    program = make()
    with _lock:
        _programs[key] = program
        while len(_programs) > hardware().programs_in_memory:
            _programs.popitem(last=False)
    return program


def forget(key: Hashable | None = None) -> None:
    """Drop one program from memory, or all."""
    with _lock:
        for each in list(_programs) if key is None else [key]:
            _programs.pop(each, None)


def make_program(description: str | None, trace: Callable[[], tuple[Any, Any]], load: bool = True) -> Program:
    """Load the program so described, or else compile what `trace` gives with the structure of its result."""
    chosen, x64, room = device(), jax.enable_x64.value, hardware().cache_bytes
    where = f"{chosen!r} {chosen.device_kind} {chosen.client.platform_version}"
    file = cache.file_for(f"{where} {description}") if serialize_executable and description else None

    def in_thread(work: Callable[[], Any]) -> Future[Any]:
        return _submit(_threads, jax.enable_x64(x64)(work))

    if load and file and (entry := cache.load(file)):
        structure, results, serialized = entry
        if b"lapack_" in serialized[0]:  # JAX binds LAPACK only when it first lowers a call of it.
            jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))
        target = {"backend": chosen.client, "execution_devices": [chosen]}
        loaded = in_thread(lambda: serialize_executable.deserialize_and_load(*serialized, **target))
        return Program(structure, results, loaded)

    traced, structure = trace()
    results = [(out.shape, out.dtype, out.weak_type) for out in traced.out_info]
    lowered = traced.lower()

    def compile_and_save() -> Any:
        compiled = lowered.compile()
        # Before anyone runs it: XLA cannot serialise a program that sorts once it has run.
        if file and (serialized := _serialized(compiled, chosen)):
            _submit(_saver, lambda: cache.save(file, (structure, results, serialized), room))
        return compiled

    return Program(structure, results, in_thread(compile_and_save))


def _submit(pool: ThreadPoolExecutor, work: Callable[[], Any]) -> Future[Any]:
    """Pools take no more work once the main thread has ended, so a thread that outlives it does its own."""
    with contextlib.suppress(RuntimeError):
        return pool.submit(work)
    done = Future[Any]()
    try:
        done.set_result(work())
    except Exception as error:
        done.set_exception(error)
    return done


def _serialized(compiled: Any, chosen: Any) -> Any:
    """The program as it can be stored, or None."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return None  # One that came out of JAX's own cache would be written without its machine code.
    with contextlib.suppress(Exception):  # Not every back end can serialise.
        # Loading a mesh's program on one device would abort the process.
        if all(out.device_set == {chosen} for out in jax.tree.leaves(compiled.output_shardings)):
            return serialize_executable.serialize(compiled)
    return None
