"""From the lasso family's options, in the caller's units, to a penalty in the plain problem."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.arguments import check_choice, shaped
from sparsejax.core.batch import Data
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.data.tables import as_array, is_traced
from sparsejax.penalties.base import Penalty, plain_bound
from sparsejax.penalties.concave import ConcavePenalty, Reweighted
from sparsejax.penalties.elastic_net import ElasticNet
from sparsejax.penalties.group import BoundedGroups, GroupNorms


class Groups(NamedTuple):
    leader: Any  # (D,) the first column of each column's group; None if each is alone, with its outputs.
    l1_share: Any  # None is exactly 0.
    box: Any  # The bounds, unless they are known to fix only signs.


class PenaltyArrays(NamedTuple):
    """The options, with an entry for every column of the design."""

    factor: Array
    l1_ratio: Any  # None is exactly 1, which spares a group penalty its ridge term.
    standardize: Any
    bounds: tuple[Array, Array] | None
    groups: Groups | None
    shape: ConcavePenalty | None


class PenaltyOptions(NamedTuple):
    """As the caller gave them."""

    l1_ratio: Any = 1.0
    penalty_factor: Any = None
    standardize: bool = False
    positive: bool = False
    lower: Any = None
    upper: Any = None
    leaders: np.ndarray | None = None  # From `group_leaders`.
    l1_share: Any = 0.0
    shape: ConcavePenalty | None = None

    @property
    def bounded(self) -> bool:
        return bool(self.positive) or self.lower is not None or self.upper is not None

    def check(self, data: Data, method: str) -> None:
        check_choice("positive", self.positive, (True, False))
        check_choice("standardize", self.standardize, (True, False))
        for name, zero in {"l1_ratio": "ridge", "l1_share": "group lasso"}.items():
            share = shaped(name, getattr(self, name), np.float32, ())
            if not is_traced(share) and not 0 <= float(share) <= 1:
                raise ValueError(
                    f"{name} is {getattr(self, name)}. Pass a number from 0 ({zero}) to 1 (lasso)."
                )
        if self.leaders is not None and len(self.leaders) != data.shape[1]:
            raise ValueError(
                f"feature_groups has {len(self.leaders)} labels, but X has {data.shape[1]} columns. "
                "Pass one label for each column."
            )
        if self.leaders is not None or data.outputs:
            self._check_groups(data, method)

    def _check_groups(self, data: Data, method: str) -> None:
        if self.shape is not None:
            raise ValueError(
                "A concave penalty is on single coefficients, and not on a group or on a feature's classes "
                "or targets. Drop penalty."
            )
        if method == "cd":
            raise ValueError(
                "A group, or a feature's classes or targets, takes no coordinate descent. Drop solver."
            )
        if self.bounded and data.loss.observes == "classes":
            raise ValueError(
                "The multinomial takes no bounds, since only the differences between its classes' "
                "coefficients matter. Drop lower, upper and positive."
            )
        factor = data.per_feature("penalty_factor", self.penalty_factor, 1)[: data.shape[1]]
        if self.leaders is not None and self.penalty_factor is not None and not is_traced(factor):
            priced = (factor < np.inf) & ((factor > 0) | self.bounded)
            penalized = np.setdiff1d(np.flatnonzero(priced), data.kept)
            _, first, group = np.unique(self.leaders[penalized], return_index=True, return_inverse=True)
            if len(odd := np.flatnonzero(factor[penalized] != factor[penalized[first[group]]])):
                raise ValueError(
                    f"penalty_factor differs within the group of column {penalized[first[group[odd[0]]]]}, "
                    "but a group has one penalty. Give its columns one factor."
                )
        if data.outputs and not _is(0, self.l1_share):
            raise ValueError("A feature is in or out for all classes or targets. Drop l1_share.")

    def arrays(self, data: Data, least_l1_ratio: float = 0) -> PenaltyArrays:
        grouped = self.leaders is not None or bool(data.outputs)
        ratio = shaped("l1_ratio", self.l1_ratio, data.design.dtype, ()).clip(least_l1_ratio or -1)
        return PenaltyArrays(
            factor=data.per_feature("penalty_factor", self.penalty_factor, 1),
            l1_ratio=None if grouped and _is(1, ratio) else ratio,
            standardize=bool(self.standardize),
            bounds=None if grouped and not self.bounded else self._bounds(data),
            groups=self._groups(data) if grouped else None,
            shape=self.shape,
        )

    def _bounds(self, data: Data) -> tuple[Array, Array]:
        def each(name: str, value: Any, default: float) -> Any:
            if value is not None and not isinstance(value, Mapping) and np.ndim(value) == 0:
                value = as_array(name, value) * np.ones(data.shape[1], np.float32)
            return data.per_feature(name, value, default)

        lower, upper = each("lower", self.lower, -np.inf), each("upper", self.upper, np.inf)
        if not is_traced((lower, upper)) and not (np.all(lower <= 0) and np.all(upper >= 0)):
            raise ValueError(
                "The bounds must allow 0. Pass a lower of at most 0, and an upper of at least 0."
            )
        return lower.clip(0) if self.positive else lower, upper

    def _groups(self, data: Data) -> Groups:
        """A column of padding is alone in its group."""
        share, features = shaped("l1_share", self.l1_share, data.design.dtype, ()), data.design.shape[1]
        bounds = self._bounds(data)
        box = bounds if is_traced(bounds) or not fix_only_signs(*bounds) else None
        if self.leaders is None:
            return Groups(None, None, box)
        leaders = np.append(self.leaders, np.arange(len(self.leaders), features, dtype=np.int32))
        return Groups(leaders, None if _is(0, share) else share, box)


def group_leaders(feature_groups: Any) -> np.ndarray:
    """For each column, the first one that has the same label."""
    if is_traced(feature_groups):
        raise TypeError("feature_groups is traced. Close over it, or pass it as a tuple in static_argnames.")
    first: dict[Any, int] = {}
    try:
        labels = list(np.asarray(feature_groups) if isinstance(feature_groups, Array) else feature_groups)
        labels = [None if label is np.ma.masked else label for label in labels]
        leaders = [first.setdefault(label, column) for column, label in enumerate(labels)]
    except TypeError:
        raise TypeError(
            "feature_groups must be one label for each column, such as [0, 0, 1] or ['a', 'a', 'b'], "
            "or a list of lists of columns."
        ) from None
    for label, column in first.items():
        if label is None or not isinstance(label == label, bool | np.bool_) or label != label:
            raise ValueError(f"feature_groups is missing at column {column}. Give it a label of its own.")
    return np.array(leaders, np.int32)


def make_penalty(
    problem: Problem, options: PenaltyArrays, outputs: int, curvature: Array, divisor: Array | None
) -> tuple[Problem, Penalty]:
    """For coefficients with this many axes of outputs, and a loss of this `curvature` at the empty model.

    If the loss has a `divisor`, the penalty gets it too. Options out of range make the problem invalid.
    """
    valid = problem.valid & jnp.all(options.factor >= 0) & _is_share(options.l1_ratio)
    if options.bounds is not None:
        valid &= jnp.all((options.bounds[0] <= 0) & (options.bounds[1] >= 0))
    if options.shape is not None:
        valid &= options.shape.is_valid()
    if options.groups is None:
        # Not `valid`: a `vmap` over y must leave scales alone.
        usable = problem.free & (options.factor < jnp.inf)
        problem = problem._replace(valid=valid, scale=jnp.where(usable, problem.scale, 0))
        return problem, _separable(problem, options, curvature, divisor)
    problem = problem._replace(valid=valid & _is_share(options.groups.l1_share))
    return _grouped(problem, options, options.groups, outputs, divisor)


def _is(number: float, value: Any) -> bool:
    """Whether a value is known to be that number."""
    return not is_traced(value) and bool(np.asarray(value) == number)


def _is_share(value: Array | None) -> Any:
    return value is None or (value >= 0) & (value <= 1)


def _separable(problem: Problem, options: PenaltyArrays, curvature: Array, divisor: Array | None) -> Penalty:
    assert options.bounds is not None
    usable, y_unit, ratio = problem.valid & problem.free, problem.target_unit, options.l1_ratio
    unit = jnp.where(usable, divide(problem.units(options.standardize), problem.scale), 0)[:, None]
    factor = jnp.where(usable, options.factor, 0)[:, None]
    lower, upper = (plain_bound(bound, problem.scale / y_unit, usable)[:, None] for bound in options.bounds)
    l1, l2 = ratio * factor * unit / y_unit, (1 - ratio) * factor * unit * unit
    l1, l2 = (l1, l2) if divisor is None else (l1 / divisor, l2 / divisor)
    net = ElasticNet(l1, l2, lower, upper, ratio < 0.01)
    if (shape := options.shape) is None:
        return net
    return Reweighted(net, shape, unit * y_unit * shape.unit(curvature), ratio * factor)


def _grouped(
    problem: Problem, options: PenaltyArrays, groups: Groups, outputs: int, divisor: Array | None
) -> tuple[Problem, Penalty]:
    (leader, share, box), ratio = groups, options.l1_ratio

    def of_group(reduce: Any, values: Array) -> Array:
        return values if leader is None else reduce(values, leader, len(leader))[leader]

    # A column that is kept or excluded leaves its group.
    member = jnp.asarray(options.factor < jnp.inf).at[problem.kept].set(False)
    size = of_group(jax.ops.segment_sum, member.astype(problem.scale.dtype))
    own = jnp.where(member, options.factor, 0)
    factor = divide(of_group(jax.ops.segment_sum, own), size)
    valid = problem.valid & jnp.all(~member | (own == of_group(jax.ops.segment_max, own)))

    # The penalty is round only if a group's columns share a scale. That of the longest keeps all within 1.
    units = problem.units(options.standardize)
    longest = of_group(jax.ops.segment_max, lax.stop_gradient(member * problem.scale / units))
    scale = jnp.where(problem.free & member & valid, longest * units, 0)
    problem = problem._replace(valid=valid, scale=scale)
    unit = divide(jnp.where(valid, factor, 0), longest if divisor is None else longest * divisor)
    weight = unit / problem.target_unit * (1 if ratio is None else ratio)
    signs = jax.tree.map(_sign_bound, lax.stop_gradient(options.bounds))
    box = jax.tree.map(lambda end: plain_bound(end, problem.scale / problem.target_unit, problem.free), box)
    norm = weight * jnp.sqrt(size) * (1 if share is None else 1 - share)
    l1 = None if share is None else weight * share
    l2 = None if ratio is None else divide((1 - ratio) * unit, longest)
    columns = norm, l1, l2, signs, box
    norm, l1, l2, signs, box = jax.tree.map(lambda column: column.reshape(-1, *[1] * outputs, 1), columns)
    fields = leader, norm, l1, l2, None if ratio is None else ratio < 0.01, signs
    return problem, GroupNorms(*fields) if box is None else BoundedGroups(*fields, box)


def _sign_bound(bound: Array) -> Array:
    return jnp.where(bound == 0, 0, jnp.copysign(jnp.inf, bound))


def fix_only_signs(*bounds: Any) -> bool:
    return all(bound is None or np.isin(bound, [0, -np.inf, np.inf]).all() for bound in bounds)
