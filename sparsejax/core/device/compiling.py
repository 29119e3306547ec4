"""`jax.jit`, set up for a short first call."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

from sparsejax.core.device.tuning import ACCELERATOR, Tuning, tuning

Result = TypeVar("Result")
Function = Callable[..., Result]  # A kernel may be given NumPy arrays where its body sees JAX's.

# A solver is hundreds of small loops. On a CPU, XLA's older code generator compiles them in three quarters
# of the time, and they run as fast. JAX 0.11 no longer offers the choice.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def tracing() -> bool:
    """Whether a JAX transformation is under way."""
    return get_opaque_trace_state() != _NO_TRACE


def is_traced(tree: Any) -> bool:
    """Whether any array in a pytree is abstract, as it is under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def wait(tree: Result) -> Result:
    """Wait for the device in a way that Ctrl-C interrupts, which converting to NumPy is not."""
    return tree if is_traced(tree) else jax.block_until_ready(tree)


def kernel(
    *, static: tuple[str, ...] = (), donate: tuple[str, ...] = (), scatters: bool = False
) -> Callable[[Function[Result]], Function[Result]]:
    """Jit a function, given the names of its static arguments and of those whose memory it may reuse.

    One that `scatters` into many small lanes needs the newer code generator, which fills them all at once.
    """

    def decorate(function: Function[Result]) -> Function[Result]:
        @functools.cache
        def jitted(record: Tuning, outermost: bool, optimized: bool) -> Any:
            # JAX keeps traces by function, and a trace reads the record: so each record has its own.
            own = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
            if not outermost:  # Only that may set compiler options, or knows what memory it can reuse.
                return jax.jit(own, static_argnames=static)
            # LLVM's higher levels take longer to compile these loops, and run them no faster.
            options: dict[str, Any] = {} if scatters else _CPU_OPTIONS
            options = (
                options | {"xla_backend_optimization_level": int(optimized)}
                if record is not ACCELERATOR
                else {}
            )
            return jax.jit(own, static_argnames=static, donate_argnames=donate, compiler_options=options)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            optimized = not jax.config.read("jax_disable_most_optimizations")
            return jitted(tuning(), not tracing(), optimized)(*args, **kwargs)

        return call

    return decorate
