"""Checks of shapes and options, made at trace time."""

import numbers
from collections.abc import Collection
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array

from sparsejax.data.tables import as_array, unsharded

Matrix: TypeAlias = Any  # What X may be: an array, a frame, a SciPy sparse matrix or `Genotypes`.
# Memory grows with each of these counts, and no answer improves past them.
MOST = {"chains": 1024, "draws": 10**9, "effects": 10_000}


def on_host(value: Any) -> Any:
    """NumPy, unless it is traced. An operation on a JAX array would compile, or under a trace be abstract."""
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value)


def cast(value: Any, dtype: Any) -> Any:
    """Change an array's dtype. A value too large for it becomes infinite, and later a status."""
    with np.errstate(over="ignore"):
        return value.astype(dtype)


def shaped(name: str, value: Any, dtype: Any, *shapes: tuple[int, ...]) -> Any:
    """`value` as an array of `dtype`, which must have one of `shapes`."""
    value = unsharded(as_array(name, value))
    if value.shape not in shapes:
        wanted = " or ".join(f"shape {shape}" if shape else "a scalar" for shape in dict.fromkeys(shapes))
        raise ValueError(f"{name} has shape {value.shape}. Pass {wanted}.")
    value = on_host(value)
    return cast(value, dtype)


def check_count(name: str, value: Any, least: int) -> None:
    """Require a plain integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} is {value!r}. Pass an integer of at least {least}; under jit it is static.")
    if name in MOST and int(value) > MOST[name]:
        raise ValueError(f"{name} is {value:,}. Pass at most {MOST[name]:,}; the default is usually enough.")


def check_limit(name: str, value: Any, least: int = 0) -> None:
    """The same for a limit, which may be None."""
    if value is not None:
        check_count(name, value, least)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of `choices`."""
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Pass one of {', '.join(map(repr, choices))}.")


def check_stopping(max_size: int | None, tol: Any, max_steps: int) -> None:
    """Check the keywords that stop an iterative solver."""
    check_limit("max_size", max_size)
    check_count("max_steps", max_steps, 1)
    if not isinstance(tol, jax.core.Tracer) and not (
        isinstance(tol, numbers.Real | Array) and 0 < float(tol) < 1
    ):
        raise ValueError(f"tol is {tol!r}. Pass a number between 0 and 1, such as 1e-4.")


def key_words(key: Any) -> Any:
    """A random key of JAX's, new or old in style, as the two words that a kernel is given."""
    if isinstance(key, Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.shape not in ((2,), (4,)):
        raise TypeError("The first argument must be one random key, such as jax.random.key(0).")
    return on_host(key)[-2:]


def kept_indices(keep: Any, features: int) -> np.ndarray:
    """`keep` as sorted, distinct, non-negative column indices."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(keep)):
        raise TypeError("keep is traced. Close over it, or pass it as a tuple in static_argnames.")
    index = np.atleast_1d([] if keep is None else keep)
    if index.size and (index.ndim != 1 or index.dtype.kind not in "iu"):
        raise TypeError(f"keep is {keep!r}. Pass column indices; for a mask, use np.flatnonzero(mask).")
    outside = index[(index < -features) | (index >= features)]
    if outside.size:
        raise ValueError(f"keep holds {outside[0]}, but X has {features} columns. Pass 0 to {features - 1}.")
    return np.unique(index.astype(np.int32) % features)
