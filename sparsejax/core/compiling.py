"""`jax.jit`, set up for a short first call."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

Result = TypeVar("Result")
Function = Callable[..., Result]  # A kernel may be given NumPy arrays where its body sees JAX's.

# A solver is hundreds of small loops. On a CPU, XLA's older code generator compiles them in three quarters
# of the time, and they run as fast. JAX 0.11 no longer offers the choice.
_CPU_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def on_cpu() -> bool:
    """Whether to prefer fewer operations (a CPU) to fewer sequential steps (an accelerator)."""
    return jax.default_backend() == "cpu"


def tracing() -> bool:
    """Whether a JAX transformation is under way."""
    return get_opaque_trace_state() != _NO_TRACE


def kernel(
    *, static: tuple[str, ...] = (), donate: tuple[str, ...] = ()
) -> Callable[[Function[Result]], Function[Result]]:
    """Jit a function, given the names of its static arguments and of those whose memory it may reuse."""

    def decorate(function: Function[Result]) -> Function[Result]:
        nested = jax.jit(function, static_argnames=static)

        @functools.cache
        def outermost(cpu: bool, optimized: bool) -> Any:
            # LLVM's higher levels take longer to compile these loops, and run them no faster.
            options = _CPU_OPTIONS | {"xla_backend_optimization_level": int(optimized)} if cpu else None
            return jax.jit(function, static_argnames=static, donate_argnames=donate, compiler_options=options)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # Only the outermost jit may set compiler options, or knows what memory it can reuse.
            if tracing():
                return nested(*args, **kwargs)
            return outermost(on_cpu(), not jax.config.read("jax_disable_most_optimizations"))(*args, **kwargs)

        return call

    return decorate
