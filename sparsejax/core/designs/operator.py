"""An X that is known only by its products."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.arguments import on_host, shaped
from sparsejax.core.designs.base import Design
from sparsejax.core.device.forking import refuse_if_forked
from sparsejax.core.device.hardware import hardware
from sparsejax.core.lanes import once
from sparsejax.core.linalg import divide, epsilon, norm, root
from sparsejax.core.pytree import static
from sparsejax.data.tables import Checked, is_traced

LARGEST_WRITTEN_OUT = 2**22  # Entries. A matrix this small is quicker than its operator, and exact.
PROBED_ENTRIES = 2**25  # Of all the vectors whose products estimate the columns' norms,
FEWEST_PROBES, MOST_PROBES = 16, 4096  # and how many those may be.


@jax.tree_util.register_pytree_node_class
class Operator(Checked):
    """A matrix X given as a function, such as a transform or a convolution that is too large to write out.

    Pass it as X to the lasso family, greedy search or the garrote. JAX supplies the transpose, and fits have
    derivatives in the arrays that `matvec` closes over. Each new operator compiles its own programs, so
    reuse it; or make it inside `jax.jit`, from that function's arguments.

    Args:
        matvec: a linear function of `jax.numpy`, from coefficients (D,) to X @ coefficients (N,).
        shape: (N, D).
        column_norms: a scalar or (D,), the length of each column. By default they are estimated from
            products.

    >>> import jax.numpy as jnp, sparsejax as sj
    >>> steps = sj.Operator(jnp.cumsum, (6, 6))
    >>> sj.omp_path(steps, [0, 0, 3, 3, 3, 3], 1).coef[-1].round(2).tolist()
    [0.0, 0.0, 3.0, 0.0, 0.0, 0.0]
    """

    ndim = 2

    def __init__(
        self, matvec: Callable[[Array], Array], shape: tuple[int, int], column_norms: Any = None
    ) -> None:
        if not callable(matvec):
            raise TypeError(f"matvec is a {type(matvec).__name__}. Pass a function, or pass a matrix as X.")
        if np.shape(shape) != (2,) or not all(
            isinstance(side, numbers.Integral) and int(side) > 0 for side in shape
        ):
            raise ValueError(f"shape is {shape!r}. Pass (samples, features), with at least one of each.")
        refuse_if_forked()
        rows, features = map(int, shape)
        dtype = jax.dtypes.canonicalize_dtype(np.float64)
        if column_norms is not None:
            column_norms = shaped("column_norms", column_norms, dtype, (), (features,))
            if not is_traced(column_norms) and not np.all(np.isfinite(column_norms) & (column_norms >= 0)):
                raise ValueError("column_norms must be finite and at least 0. Correct them, or pass None.")
        self._design = Products(*_linearize(matvec, rows, features, dtype), column_norms, rows, features)

    @property
    def shape(self) -> tuple[int, int]:
        return self._design.shape

    @property
    def dtype(self) -> np.dtype:
        """float64 if x64 was enabled when it was made, and otherwise float32."""
        return self._design.dtype

    def __repr__(self) -> str:
        return f"Operator(shape={self.shape}, dtype={self.dtype})"

    def tree_flatten(self) -> tuple[list["Products"], None]:
        return [self._design], None

    @classmethod
    def tree_unflatten(cls, _: None, children: list["Products"]) -> Self:
        operator = object.__new__(cls)
        (operator._design,) = children
        return operator

    @property
    def _names(self) -> None:
        return None

    @property
    def _is_small(self) -> bool:
        return self.shape[0] * self.shape[1] <= LARGEST_WRITTEN_OUT

    def _as_matrix(self, dtype: Any) -> Any:
        """An array if it is small, and otherwise its design."""
        refuse_if_forked()
        if self._is_small:
            with jax.enable_x64(self.dtype == np.float64):
                return on_host(self._design.written_out())
        if dtype != self.dtype:
            raise ValueError(
                f"The operator is in {self.dtype}, and the fit in {np.dtype(dtype)}. Make both inside "
                "jax.enable_x64(True), or neither."
            )
        return self._design


def _linearize(matvec: Callable[[Array], Array], rows: int, features: int, dtype: Any) -> tuple[Any, Array]:
    """`matvec` as a pytree, whose leaves are the arrays that it closes over; and the `flaw` of `Products`."""

    def product(coef: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            image = jnp.asarray(matvec(coef))
        if image.shape != (rows,) or image.dtype.kind != "f":
            raise ValueError(
                f"For {features} coefficients matvec gives {image.dtype} of shape {image.shape}, and not "
                f"{rows} real numbers. Correct shape, flatten the result, or join its real and imaginary "
                "parts."
            )
        return image.astype(dtype)

    probe = jnp.asarray(np.random.default_rng(0).standard_normal(features), dtype)
    try:
        image, linear = jax.linearize(product, probe)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            "JAX cannot trace matvec. Write it with jax.numpy, and not NumPy or SciPy."
        ) from error
    misfit = norm(linear(probe) - image) + norm(product(-probe) + image)
    is_linear = lax.stop_gradient(misfit <= 1e-3 * norm(image))
    if not is_traced(is_linear) and not is_linear:
        raise ValueError(
            "matvec is not linear, or gives values that are not finite. Subtract any constant term from y, "
            "and leave it out of matvec."
        )
    return linear, jnp.where(is_linear, 0, jnp.nan).astype(dtype)


class Products(Design):
    """An operator's design. A column costs as much as a whole product."""

    has_columns = False

    linear: Any  # A function that is also a pytree.
    flaw: Array  # 0; or if the function is not linear NaN, which makes a traced fit invalid.
    norms: Any
    rows: int = static()
    features: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.features

    @property
    def dtype(self) -> np.dtype:
        return self.flaw.dtype

    @property
    def entries(self) -> int:
        """As for a fast transform."""
        return 32 * (self.rows + self.features)

    def multiply(self, coef: Array, mean: Any = None) -> Array:
        return self._each(self.linear, coef.astype(self.dtype), 1)

    def correlate(self, vectors: Array, mean: Any = None) -> Array:
        transpose = jax.linear_transpose(self.linear, jax.ShapeDtypeStruct((self.features,), self.dtype))
        return self._each(lambda vector: transpose(vector)[0], vectors.astype(self.dtype), 1)

    def columns(self, index: Array, mean: Any = None) -> Array:
        return self._each(
            lambda j: self.linear(jax.nn.one_hot(j, self.features, dtype=self.dtype)), jnp.asarray(index), 0
        )

    def written_out(self) -> Array:
        """(N, D), from as few products as may be."""
        if self.features <= self.rows:
            return self.columns(jnp.arange(self.features)).T + self.flaw
        return self.correlate(jnp.eye(self.rows, dtype=self.dtype)) + self.flaw

    def moments(self, weights: Array) -> tuple[Array, Array]:
        mean = self.correlate(weights) + self.flaw

        def estimate() -> Array:
            return root(mean**2 + self._variances(weights, mean))

        if self.norms is None:
            return mean, estimate()
        unweighted = jnp.ones_like(mean) * self.norms / self.rows**0.5
        return mean, once(weights.min() < weights.max(), estimate, unweighted)

    def _variances(self, weights: Array, mean: Array) -> Array:
        """Each probe takes every so many rows, with random signs so that their cross terms average to 0.

        That is exact if a column's entries lie closer together, as in a short convolution. Otherwise two such
        estimates differ, and they are shrunk towards the mean of all columns by as much as that suggests.
        """
        count = int(np.clip(PROBED_ENTRIES // sum(self.shape), FEWEST_PROBES, MOST_PROBES)) // 2
        count, place = min(count, self.rows), jnp.arange(self.rows)
        signs = root(weights) * jax.random.rademacher(jax.random.key(0), (2, self.rows), self.dtype)

        @jax.checkpoint
        def add(sums: Array, first: Array) -> tuple[Array, None]:
            probes = signs * (place % count == first)
            centred = self.correlate(probes) - (probes * root(weights)).sum(1, keepdims=True) * mean
            return sums + centred**2, None

        both = lax.scan(add, jnp.zeros((2, self.features), self.dtype), jnp.arange(count))[0]
        own = both.mean(axis=0)
        varies = own > (100 * epsilon(own) * mean) ** 2
        logs = jnp.log(jnp.where(varies & (both.min(axis=0) > 0), both, 1))
        average = functools.partial(jnp.mean, where=varies)
        error = average((logs[0] - logs[1]) ** 2) / 4
        noise = lax.stop_gradient(divide(error, jnp.var(logs.mean(axis=0), where=varies)))
        ratio = jnp.where(varies, divide(average(own), own), 1)
        return jnp.where(varies, own * ratio ** jnp.nan_to_num(noise).clip(0, 1), 0)

    def _each(self, function: Callable[[Array], Array], values: Array, axes: int) -> Array:
        """Over all but the last `axes` of `values`, and few enough at a time to bound the temporaries."""
        leading = values.shape[: values.ndim - axes]
        flat = values.reshape(-1, *values.shape[len(leading) :])
        if len(flat) == 1:
            return function(flat[0]).reshape(*leading, -1)
        at_once = min(len(flat), hardware().packed_block // sum(self.shape))
        results = lax.map(function, flat, batch_size=at_once if at_once > 1 else None)
        return results.reshape(*leading, results.shape[-1])
