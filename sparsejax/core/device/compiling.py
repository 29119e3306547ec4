"""`kernel`: `jax.jit`, set up for a short first call."""

import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from sparsejax.core.device import programs
from sparsejax.core.device.forking import refuse_if_forked
from sparsejax.core.device.hardware import Hardware, device, hardware
from sparsejax.core.device.programs import Program
from sparsejax.data.tables import is_traced

Result = TypeVar("Result")
Function = Callable[..., Result]  # A kernel may be given NumPy arrays where its body sees JAX's.

# A solver is hundreds of small loops. On a CPU, XLA's older code generator compiles them in three quarters
# of the time, and they run as fast. JAX 0.11 no longer offers the choice.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

try:
    from jax.extend.core import get_opaque_trace_state

    with jax.core.eval_context():
        _NO_TRACE = get_opaque_trace_state()
except (ImportError, AttributeError):  # JAX guarantees neither. Kernels are then its own plain `jit`.
    _NO_TRACE = None
_making = threading.RLock()
_rehearsing = contextvars.ContextVar("rehearsing", default=False)


def tracing() -> bool:
    """Whether a JAX transformation may be under way."""
    return _NO_TRACE is None or get_opaque_trace_state() != _NO_TRACE


def wait(tree: Result) -> Result:
    """Wait for the device in a way that Ctrl-C interrupts, which converting to NumPy is not."""
    return tree if is_traced(tree) else jax.block_until_ready(tree)


def _jit_is_disabled() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


def rehearse(key: Hashable, work: Callable[[], object]) -> None:
    """Set the kernels of `work` compiling side by side, by running it on zeros. Once for a `key` is enough.

    No kernel runs, and each loop goes round once. It only saves time, so it may end early for any reason.
    """

    def run() -> None:
        token = _rehearsing.set(True)
        try:
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                work()
        finally:
            _rehearsing.reset(token)

    if not tracing() and not _jit_is_disabled():
        programs.remembered(key, run)


def rehearsing() -> bool:
    return _rehearsing.get()


def end_rehearsal() -> None:
    """Leave a rehearsal here, if what follows needs real values."""
    if rehearsing():
        raise LookupError("A rehearsal has no values.")


def fallbacks(choices: Sequence[Result]) -> Sequence[Result]:
    """Things to try in turn. A rehearsal takes only the first, since a fit may need no other."""
    return choices[:1] if rehearsing() else choices


def kernel(
    *, static: tuple[str, ...] = (), donate: tuple[str, ...] = (), scatters: bool = False
) -> Callable[[Function[Result]], Function[Result]]:
    """Jit a function, given the names of its static arguments and of those whose memory it may reuse.

    One that `scatters` into many small lanes needs the newer code generator, which fills them all at once.
    """

    def decorate(function: Function[Result]) -> Function[Result]:
        names = list(inspect.signature(function).parameters)
        title = f"{function.__module__}.{function.__qualname__}"

        @functools.cache
        def nested(record: Hardware) -> Any:
            # JAX keeps traces by function, and a trace reads the record: so each record has its own.
            own = functools.wraps(function)(lambda *args: function(*args))
            return jax.jit(own, static_argnames=static)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            refuse_if_forked()
            given = dict(zip(names, (*args, *(kwargs[name] for name in names[len(args) :])), strict=True))
            if tracing() or _jit_is_disabled():
                return nested(hardware())(*given.values())
            fixed = {name: given.pop(name) for name in static}
            leaves, structure = jax.tree.flatten(given)

            def jitted(found: list[Any]) -> Any:
                """A new function each time, so that JAX lets go of its program when we do."""

                def flat(*leaves: Any) -> list[Any]:
                    arguments = jax.tree.unflatten(structure, leaves) | fixed
                    results, shape = jax.tree.flatten(function(*map(arguments.get, names)))
                    found[:] = [shape]
                    return results

                flat.__name__ = function.__name__
                flags = [name in donate for name in sorted(given) for _ in jax.tree.leaves(given[name])]
                donated = np.flatnonzero(flags).tolist()
                return jax.jit(flat, donate_argnums=donated, compiler_options=_options(scatters))

            return _run((title, *fixed.values(), structure), jitted, leaves)

        return call

    return decorate


def _options(scatters: bool) -> dict[str, Any]:
    if hardware().compiler_options:
        return dict(hardware().compiler_options)
    if jax.config.read("jax_disable_most_optimizations"):
        return _CPU_OPTIONS | {"xla_backend_optimization_level": 0}
    # LLVM's higher levels take longer to compile these loops, and run them no faster.
    return {} if scatters else _CPU_OPTIONS | {"xla_backend_optimization_level": 1}


def _run(call: tuple[Any, ...], jitted: Callable[[list[Any]], Any], leaves: list[Any]) -> Any:
    """Run the program for these arguments. Tracing `jitted(found)` puts the result's structure in `found`."""
    here, elsewhere, types = device(), not jax.sharding.get_abstract_mesh().empty, []
    for leaf in leaves:
        own = leaf.aval if hasattr(leaf, "committed") else jax.typeof(leaf)  # The first is ten times quicker.
        types.append((own.shape, own.dtype, own.weak_type))
        elsewhere |= getattr(leaf, "committed", False) and leaf.sharding.device_set != {here}
    settings = (hardware(), jax.enable_x64.value, jax.config.read("jax_disable_most_optimizations"))
    key, found = (*call, *settings, here, *types), list[Any]()
    if elsewhere:
        end_rehearsal()  # Only JAX's own `jit` knows how arrays move over a mesh.
        function, found = programs.remembered(("on a mesh", *key), lambda: (jitted(found), found))
        results = function(*leaves)
        return found[0].unflatten(results)

    def make(load: bool = True) -> Program:
        shapes = [jax.ShapeDtypeStruct(shape, dtype, weak_type=weak) for shape, dtype, weak in types]
        description: str | None = repr((call, settings, types))
        description = description if _is_ours(call[-1]) else None
        return programs.make_program(description, lambda: (jitted(found).trace(*shapes), found[0]), load)

    with _making:  # Threads that want the same program would otherwise each compile it.
        program = programs.remembered(key, make)
    if rehearsing():
        return program.structure.unflatten(_stand_in(*result) for result in program.results)
    if program.executable.exception():  # A stored program that will not load is made anew.
        programs.forget(key)
        program = programs.remembered(key, lambda: make(load=False))
    return program.structure.unflatten(program.executable.result()(*leaves))


def _is_ours(structure: Any) -> bool:
    """Whether it holds no class or function of a user's, whose source the cache would not notice changing."""
    kind, static = structure.node_data() or (tuple, None)
    functions = isinstance(static, tuple) and any(inspect.isroutine(value) for value in static)
    known = kind.__module__.partition(".")[0] in ("builtins", "sparsejax") and not functions
    return known and all(map(_is_ours, structure.children()))


def _stand_in(shape: tuple[int, ...], dtype: Any, weak_type: bool) -> Any:
    if weak_type:
        return jax.ShapeDtypeStruct(shape, dtype, weak_type=True)
    return np.broadcast_to(np.zeros((), dtype), shape)
