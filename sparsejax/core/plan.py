"""What will run: each engine's route and sizes, for a shape, a kind of X, a loss, a penalty and a device.

Engines obey a `Plan`, and ask neither what the device is nor whether they are being traced. A plan chooses
how an answer is computed, and not what is asked for. `docs/solvers.md` has its cases as tables.

A direct call compiles a step only when it first needs it, and so can afford many sizes and fallbacks. A call
under `jit` or `vmap` (a trace) must compile all that it might need, and so gets few. Its lower caps on the
garrote's starts and on a sampler's states can change the answer for a large model.
"""

import dataclasses
import math
from typing import Any, NamedTuple

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.hardware import Hardware, hardware
from sparsejax.core.device.memory import device_bytes, streamed_block
from sparsejax.core.working_set import ladder, largest_support
from sparsejax.data.tables import is_traced

# The form of X.
FEWEST_LONG_ROWS = 2048  # With fewer, a fit's time goes on its steps and not on the rows.
MOMENT_COLUMNS = 512  # For each of up to four problems. With more, XᵀX costs more than a path's passes.
LEAST_SHORTENING = 3
SPARSE_COST = 32  # An entry of a sparse X takes as long to multiply by as this many of a dense one.

# The lasso family.
WHOLE = 512  # With no more features than this, the working set is all of them.
ALIGNMENT = 32  # A Gram matrix's side is a multiple of this, the block size of coordinate descent.
LARGEST_SET, LARGEST_TRACED_SET = 8192, 6144  # A trace allocates its largest working set even if unused.
USUAL_SET = 1280
RESIDENT_SHARE = 0.3  # Of the memory, for the columns that are iterated on between two passes over X.
LARGEST_SHARED_GRAM = 2048  # Features, in a Gram matrix that many problems share.
TINY_GRAM = 64  # With so few features, the Gram matrices of all problems fit in the cache together.
MANY_PROBLEMS = 16
STAGE, SHORT_STAGE = 20, 5  # Points. A short one suits a narrow window, and wastes less past the best point.
# With this many outputs, products are efficient with half as many lanes. A narrower window gives better warm
# starts, so its rounds can be short.
MANY_OUTPUTS = 8
SMALLEST_GRADIENT_SET = 1024  # Coefficients.
LONG_GRADIENT_ROUND, SHORT_GRADIENT_ROUND = 50, 20  # Steps. A short one frees a finished lane sooner.
# Entries of X. Up to here, gradient steps for many signals at once are faster than a working set for each.
LARGEST_DICTIONARY = 2**21
SPARSEST = 100  # If under 1 entry in this many is stored, a dense working set soon costs more than all of X.
LARGEST_EXACT_SIDE = 2048  # The active-set method needs min(N, D), which bounds the support, at most this.
NARROW, SMALL_SUPPORT, LARGEST_NEWTON_SUPPORT = 128, 64, 256  # Features.
TRACED_NEWTON_COLUMNS = 128
HOMOTOPY_ROWS, HOMOTOPY_ENTRIES = 256, 2**18  # The homotopy takes a few sequential steps for each row.

# Ridge regression on a large sparse X.
LANCZOS_STEPS = (160, 512, 2048)
LARGEST_FALLBACK = 8192  # Past this side, a whole decomposition would take many minutes.

# The garrote and paired mean field.
CHEAP_STEP = 2**20  # Entries of X.
FIELD_STAGE = 5  # Points that an estimator fits at a time. The next five may cost ten times more.
SMALLEST_FIELD_SET, LARGEST_FIELD_SET = 512, 4096  # Features in a slow lane's working set.
SMALLEST_START, LARGEST_START = 128, 800  # Slots of the subset search. Descent can add further features.

KINSHIP_PRODUCTS = 8000  # Lanes times passes that a background takes, if nothing is decomposed.

FEWEST_FOR_EFFECTS = 512  # Columns in a round of SuSiE. Their Gram matrix then takes less than a pass.
SHARED_LANES = 64  # Vectors that one of several jobs may bring to a pass.

# Samplers.
GROUPED_ROWS = 150  # For each column. A probit has some fifty groups of rows, and each needs D.
SPARSE_BLOCK = 64  # Features. On a CPU, a larger block's Gram matrix costs more than its sparse columns.
SMALLEST_WALK, TRACED_WALK, LARGEST_WALK = 16, 64, 1024  # Features in a state of tempered Gibbs.


class ByGram(NamedTuple):
    """Rounds on a working set with its Gram matrix."""

    capacities: tuple[int, ...]  # The sizes that the working set grows through.
    width: int  # Points of the path that are solved together.
    method: str  # "admm", or coordinate descent that is "cyclic" or "parallel".
    whole: bool  # Whether the working set is every feature,
    shared: bool  # and whether all problems have the same one, so that a step is one product.
    apart: bool  # Whether each problem's round is a separate call, to keep its Gram matrix in the cache.
    in_turns: bool  # Whether one call loops over the problems, so that none waits for the slowest.
    quasi_newton: bool = False  # Whether a likelihood's Hessian is updated, and not built in each round.


class ByGradients(NamedTuple):
    """Rounds of accelerated proximal gradient steps."""

    capacities: tuple[int, ...]
    width: int
    steps: int  # In a round.
    buffered: bool  # Whether a working set's columns are held along with their transpose.
    in_turns: bool = False  # As for `ByGram`.
    # The fewest and the most columns of a working set that all problems share, and that has the form of X.
    resident: tuple[int, int] | None = None


class ExactSteps(NamedTuple):
    """When an active-set method stands in for the rounds."""

    trial_steps: int  # The rounds count as slow once a point has taken this many. Most take under 100.
    most_used: float  # With more coefficients in use, the rounds take over again.
    first_below: int = 0  # A stage that starts with fewer in use does not try the rounds.


class ConvexPlan(NamedTuple):
    """With both kinds of round, a few gradient steps are tried before a Gram matrix is built."""

    gradients: ByGradients | None
    gram: ByGram | None
    exact_steps: ExactSteps | None = None
    merges_vmap: bool = False  # Whether a `vmap` over y alone is solved as one larger batch.


class MeanFieldPlan(NamedTuple):
    starts: tuple[int, ...]  # The sizes that the subset search grows through.
    width: int  # Lanes in a block of steps.
    narrows: bool  # Whether blocks get narrower as lanes finish.
    capacities: tuple[int, ...]  # Of a slow lane's working set; 0 for none.
    most_lanes: float  # A working set saves time only in a block of at most this many lanes.
    stage: int  # Points of a default grid between two looks at the held-out loss.


class SearchPlan(NamedTuple):
    most_lanes: int  # In a chunk.
    moves_ahead: int  # Moves that are planned ahead, to share one pass over X; 0 for none.
    pool: int  # The features among which they are planned.


class ShrinkagePlan(NamedTuple):
    collapse: str  # When the spike is integrated out: "always", "if slow" or "never".
    block: int  # Features that are otherwise drawn together.
    genome_blocks: int  # Blocks of a genome that are visited side by side.
    groups: int = 0  # Of blocks. A streamed X is read a group at a time.


@dataclasses.dataclass(frozen=True)
class Plan:
    """The fields say what is to be fitted, and the properties what each engine does for that.

    >>> from sparsejax.core.device.hardware import CPU
    >>> Plan((100, 300), 30_000, "dense", CPU, points=100).convex.gram[:4]
    ((320,), 16, 'admm', True)
    """

    shape: tuple[int, int]
    entries: int  # How many numbers a product with X reads.
    kind: str  # "dense", "sparse", "packed", "operator" (whose columns cannot be read) or "other".
    device: Hardware = dataclasses.field(repr=False)
    traced: bool = False
    has_bands: bool = False  # Whether X can be read a band of rows at a time.
    streamed: bool = False  # Whether a pass reads X from the host or from disk.
    memory: float = dataclasses.field(default=2.0**40, repr=False)  # The device's, in bytes.
    entry_bytes: float = dataclasses.field(default=4, repr=False)
    problems: int = 1
    points: int = 1
    same_rows: bool = False  # Whether all problems have the same weights.
    stacked: bool = False  # Whether this is one of many fits, each with its own X.
    staged: bool = False  # Whether the points are a stage of an estimator's default grid.
    quadratic: bool = True  # Whether the loss is squared error.
    straight_parts: bool = False  # Whether its curvature may be 0.
    outputs: int = 0  # The length of the loss's axis of outputs; 0 if it has none.
    penalty: str = "l1"  # Or "concave", "groups", or "dense" if no coefficient is 0.
    method: str = "auto"  # The caller's `solver`.

    def takes_moments(self, rows: int, columns: int, sweeps: bool = False) -> bool:
        """Whether a squared-error fit replaces X and y by so many rows and columns with the same moments."""
        is_narrow = columns <= MOMENT_COLUMNS * (4 if sweeps else min(self.problems, 4))
        return is_narrow and LEAST_SHORTENING * rows <= self.shape[0]

    @property
    def convex(self) -> ConvexPlan:
        (rows, features), is_cd = self.shape, self.method == "cd"
        exact, has_large_supports = self._exact_steps, self.penalty in ("groups", "dense")
        # Gradient steps can reweight a concave penalty each step. To avoid cycling, ADMM waits for ten.
        gram_is_slow = features > WHOLE and (has_large_supports or (self.penalty == "concave" and not is_cd))
        if self.kind == "operator" or (self._is_very_sparse and not is_cd):
            rounds = self._by_gradients(False)
            if self._keeps_resident and self.penalty != "dense":
                lanes = self.problems * max(self.outputs, 1)  # A lane costs nearly as much as a product.
                rounds = rounds._replace(
                    resident=(SMALLEST_GRADIENT_SET, features // 2), width=max(1, rounds.width // lanes)
                )
            return ConvexPlan(rounds, None, exact)
        if self.keeps_packed and not is_cd:
            # Each round ends with a pass over X, so the window is wide.
            most = min(features // 2, self.resident_columns)
            width = SHORT_STAGE if self._folds_fill_a_pass or self.staged else self.device.window
            rounds = self._by_gradients(False)._replace(width=max(1, width // max(self.outputs, 1)))
            return ConvexPlan(
                rounds._replace(resident=None if self.penalty == "dense" else (NARROW, most)), None
            )
        if self.outputs or gram_is_slow:
            return ConvexPlan(self._by_gradients(self.penalty != "dense"), None, exact)
        if not self.quadratic or has_large_supports:
            return ConvexPlan(None, self._by_gram(False), exact)

        shared = self.same_rows and self.shares_gram(self.problems)
        may_merge = self.same_rows and self.traced  # An enclosing `vmap` over y may yet add problems.
        one_alpha = self.method == "auto" and self.points == 1 and rows <= features
        sparse_coding = one_alpha and may_merge and self.entries <= LARGEST_DICTIONARY
        gradients_first = one_alpha and self.stacked and self.problems == 1 and features <= WHOLE
        gradients_first |= sparse_coding and self.problems >= MANY_PROBLEMS and not shared
        # The size of that `vmap` is not known yet, so ask whether a very large one would share a Gram matrix.
        merges = sparse_coding or (may_merge and self.shares_gram(LARGEST_SHARED_GRAM))
        trial = self._by_gradients(False) if gradients_first else None
        return ConvexPlan(trial, self._by_gram(shared), exact, merges)

    @property
    def splitting(self) -> ByGram:
        """For a loss with a kink. Its steps are so many that a working set pays wherever rows are few."""
        rounds, (rows, features) = self._by_gram(False), self.shape
        if not rounds.whole or self.traced or 2 * max(rows, NARROW) > features:
            return rounds
        return rounds._replace(capacities=tuple(ladder(NARROW, rounds.capacities[0])), whole=False)

    @property
    def _exact_steps(self) -> ExactSteps | None:
        if self.traced or self.method != "auto" or self.kind == "operator" or self.penalty == "dense":
            return None
        # Few products are needed, but each is for one problem. With few features, the rounds are quicker.
        is_cheap = self.has_cheap_steps and self.shape[1] > NARROW and self.problems < MANY_PROBLEMS
        if self.quadratic and not self.outputs and self.penalty != "groups":
            goes_first = is_cheap and self.staged and self.in_turns and self.penalty == "l1"
            steps = ExactSteps(600, math.inf, SMALL_SUPPORT * goes_first)
            return steps if min(self.shape) <= LARGEST_EXACT_SIDE else None
        return ExactSteps(300, LARGEST_NEWTON_SUPPORT) if is_cheap and self.penalty != "concave" else None

    @property
    def candidates(self) -> tuple[int, ...]:
        """The numbers of columns that a lasso's stage may be solved on, in place of all of X."""
        is_plain = self.kind in ("dense", "packed") and self.penalty == "l1" and not self.outputs
        if not (is_plain and self.staged and self._folds_fill_a_pass):
            return ()
        sizes = (self.device.fewest_candidates * 4**power for power in range(3))
        return tuple(size for size in sizes if size <= min(self.shape[1] // 4, self.resident_columns))

    @property
    def stage(self) -> int:
        """Points of a default grid that an estimator fits before it looks at the held-out loss again."""
        return SHORT_STAGE if self._keeps_resident or self._folds_fill_a_pass or self._is_block else STAGE

    @property
    def _is_block(self) -> bool:
        """Whether a working set's long columns cost a CPU more than passes do, so that it is kept small."""
        rows, features = self.shape
        return self.in_turns and self.is_large and self.problems > 2 and WHOLE < features <= rows

    @property
    def _folds_fill_a_pass(self) -> bool:
        """Whether X is so large that a pass costs in proportion to its lanes, and a few points are enough."""
        is_huge = self.entries >= self.device.wide_block_entries
        return is_huge and (self.in_turns or self.streamed) and self.problems > 2

    @property
    def keeps_packed(self) -> bool:
        """Whether working columns stay packed: a support may outgrow a dense set, or that the memory."""
        dense = 4 * self.problems * self.shape[0] * min(self.shape[1], USUAL_SET)
        is_too_large = self.shape[0] > 4 * LARGEST_SET or dense > self.memory * RESIDENT_SHARE
        return self.kind == "packed" and not self.traced and self.shape[1] > WHOLE and is_too_large

    @property
    def _is_very_sparse(self) -> bool:
        return self.kind == "sparse" and self.entries * SPARSEST < math.prod(self.shape)

    @property
    def _keeps_resident(self) -> bool:
        """An accelerator steps on all of X, which is quicker than having the host cut out a working set."""
        return self._is_very_sparse and self.device.shares_memory and not self.traced

    @property
    def is_ruled_by_rows(self) -> bool:
        """Whether a CPU spends longer on a likelihood's terms than on products with X."""
        rows, features = self.shape
        return (
            self.in_turns
            and not self.quadratic
            and features <= WHOLE
            and rows * max(self.outputs, 1) >= FEWEST_LONG_ROWS
        )

    @property
    def _takes_quasi_newton(self) -> bool:
        is_plain = self.has_bands and not (self.quadratic or self.outputs or self.straight_parts)
        return is_plain and self.shape[1] <= WHOLE and is_long(*self.shape)

    def shares_gram(self, problems: int) -> bool:
        """Past `WHOLE` features, it takes many problems to repay a Gram matrix that is mostly unused."""
        if self.shape[1] <= WHOLE:
            return problems > 1
        return self.points == 1 and self.shape[1] <= min(LARGEST_SHARED_GRAM, 8 * problems)

    def signals_at_once(self, count: int) -> int:
        """How many y of a `vmap` to solve together: all if they share a Gram matrix, or what fits a cache."""
        return MANY_PROBLEMS if self.in_turns and not self.shares_gram(count) else count

    @property
    def newton_columns(self) -> int | None:
        """How many columns the Newton steps for a slow likelihood use; None to go by the current support."""
        return min(TRACED_NEWTON_COLUMNS, self.shape[1]) if self.traced else None

    @property
    def fused(self) -> ByGradients:
        width = 2 * self.device.window  # The whole default grid, on an accelerator.
        if self.device.scalar_loops:  # More lanes share each pass, but start further from their answers.
            width = max(1, min(self.device.gradient_window, self.shape[0] // 128) // self.problems)
        return ByGradients(self.shape[1:], width, SHORT_GRADIENT_ROUND, False)

    @property
    def homotopy(self) -> bool:
        """Whether a fused lasso with no L1 term is followed exactly, from knot to knot."""
        is_small = self.shape[0] <= HOMOTOPY_ROWS and self.entries <= HOMOTOPY_ENTRIES
        return self.kind == "dense" and is_small and self.device.scalar_loops and not self.traced

    @property
    def decompositions(self) -> tuple[str | int, ...]:
        """What ridge regression tries in turn, the quickest first. A number is so many steps of Lanczos."""
        side = min(self.shape)
        by_gram = self.device.largest_svd < side <= self.device.largest_eigh
        whole = ("gram",) * by_gram + ("svd",) + ("qr",) * (self.shape[1] <= self.shape[0])
        if not (self._is_very_sparse and side > LANCZOS_STEPS[-1]):
            return whole
        return LANCZOS_STEPS + whole * (side <= LARGEST_FALLBACK)

    @property
    def mean_field(self) -> MeanFieldPlan:
        """For the garrote and paired mean field, whose `points` include the restarts."""
        (each, cached, most), rows = self.device.mean_field_lanes, self.shape[0]
        # A wider block pays once X is too large for the cache, if many problems fill it or X is huge.
        width = min(max(self.problems, cached), most) if self.is_large else cached
        if self.entries < self.device.wide_block_entries:
            width = min(width, each * self.problems)
        if self.outputs:  # Each target is a vector of the products, so few lanes fill them.
            width = min(width, max(most // (2 * self.outputs), 1))
        # Up to four lanes share a pass over X at little cost, but each has its own working set.
        saving = self.entries / max(self.device.working_set_saving * SMALLEST_FIELD_SET * rows, 1)
        most_lanes = 0 if self.kind == "operator" else math.inf if saving >= 4 else math.floor(saving)
        largest = min(max(rows, SMALLEST_FIELD_SET), LARGEST_FIELD_SET)
        capacities = (largest,) if self.traced else (0, *ladder(SMALLEST_FIELD_SET, largest))
        starts = tuple(ladder(SMALLEST_START, min(LARGEST_START, *self.shape)))
        return MeanFieldPlan(
            # A longer search on dense copies of sparse columns costs more than the descent that it saves.
            starts=starts[:1] if self.traced or self._keeps_resident else starts,
            width=min(width, self.problems * self.points),
            narrows=not (self.has_cheap_steps or self.traced),
            capacities=capacities if most_lanes else (0,),
            most_lanes=most_lanes,
            stage=2 if self._keeps_resident else FIELD_STAGE,  # A sparse product costs as its lanes do.
        )

    @property
    def search(self) -> SearchPlan:
        has_cheap_pool = self.kind not in ("operator", "sparse")  # Whose dense columns would outweigh X.
        is_wide = self.is_large and has_cheap_pool and self.shape[1] >= 4 * self.device.lookahead_pool
        return SearchPlan(
            self.device.search_lanes, self.device.lookahead_moves * is_wide, self.device.lookahead_pool
        )

    def resident_for_effects(self, count: int) -> int:
        """The columns that SuSiE sweeps over between two passes; 0 if it sweeps over all of X."""
        size = round_up(max(FEWEST_FOR_EFFECTS, 2 * count), 2)
        pays = self.streamed or (
            self.product_cost >= self.device.cached_entries and 8 * size <= self.shape[1]
        )
        return min(size, self.shape[1]) if pays and self.kind != "operator" and not self.traced else 0

    @property
    def jobs_at_once(self) -> int:
        """Targets or folds that share their passes over X, where each would otherwise be fitted alone."""
        return max(1, int(self.memory / 2 / (4 * SHARED_LANES * sum(self.shape)))) if self.streamed else 1

    @property
    def resident_columns(self) -> int:
        """The most that may be held in the form of X, beside X."""
        return int(self.memory * RESIDENT_SHARE / (self.shape[0] * self.entry_bytes))

    @property
    def sampler_capacities(self) -> tuple[int, ...]:
        """The sizes that the states of tempered Gibbs grow through."""
        most = min(LARGEST_WALK, *self.shape)
        return (min(TRACED_WALK, most),) if self.traced else tuple(ladder(SMALLEST_WALK, most))

    @property
    def enumerated_levels(self) -> int:
        """Two to this many subsets are scored at once."""
        return self.device.enumerated_levels

    @property
    def shrinkage(self) -> ShrinkagePlan:
        """A collapsed sweep costs several single-site ones, and needs X decomposed and rotated."""
        (rows, features), device = self.shape, self.device
        rotated, collapse = min(self.shape) * features, "never"
        if min(self.shape) <= device.largest_kinship and rotated <= device.collapsed_entries:
            is_small = rotated <= device.collapsed_at_once
            collapse = "always" if is_small else "never" if self.traced else "if slow"
        # A block's Gram matrix should be small beside its columns, and those should fit in the cache.
        room = min(rows, max(128, rows // 4), device.packed_block // rows)
        room = min(room, SPARSE_BLOCK) if self.kind == "sparse" and self.in_turns else room
        block = min(device.gibbs_block, max(32, room // 16 * 16))
        size = self.entries * (4 if self.kind == "other" else self.entry_bytes)  # Shards are sent decoded.
        groups = min(math.ceil(2 * size / streamed_block(device, self.memory)), math.ceil(features / block))
        return ShrinkagePlan(collapse, block, device.blocks_at_once, groups * self.streamed)

    @property
    def groups_rows(self) -> bool:
        """Whether a probit's chains may run on a few rows for each group of rows with a like predictor."""
        rows, features = self.shape
        return self.has_bands and not self.traced and rows >= GROUPED_ROWS * max(features, 64)

    @property
    def largest_kinship(self) -> int:
        """With no more rows than this, or no more columns, a kinship is decomposed whole."""
        cheaper = math.cbrt(KINSHIP_PRODUCTS * self.entries) if self.kind == "sparse" else math.inf
        return int(min(self.device.largest_kinship, cheaper))

    @property
    def largest_gram(self) -> float:
        """The entries of a kinship that is held as a matrix, to spare products with X."""
        return min(self.entries, self.device.kinship_entries, self.memory * RESIDENT_SHARE / 4)

    @property
    def product_cost(self) -> int:
        """The entries of a dense X whose products would take as long."""
        if self.kind != "sparse":
            return self.entries
        return min(SPARSE_COST * self.entries, math.prod(self.shape))

    @property
    def is_large(self) -> bool:
        """Whether X outgrows the cache. Dropping finished lanes then repays compiling for a new width."""
        return self.entries >= self.device.cached_entries

    @property
    def has_cheap_steps(self) -> bool:
        """Whether X is so small that hundreds of products with it cost less than compiling one program."""
        return self.product_cost <= CHEAP_STEP

    @property
    def screens(self) -> bool:
        """Whether X is so large that an estimator works on candidate columns, and searches only stepwise."""
        return self.entries >= self.device.screened_entries

    @property
    def stacks_folds(self) -> bool:
        """Whether folds with columns of their own become one batch: more arithmetic, and fewer steps."""
        return (
            not self.in_turns
            and self.problems > 1
            and self.problems * self.entries <= self.device.dense_block
        )

    @property
    def in_turns(self) -> bool:
        """Whether problems or chains work one at a time, so that each stays in the cache."""
        return self.device.problems_in_turns

    def _by_gram(self, shared: bool) -> ByGram:
        rows, features = self.shape
        # The stages of a default grid use few features, and hand their working set on. So on a small X it
        # repays compiling to start with a small one.
        begins_small = self.staged and self.in_turns and features > 3 * NARROW // 2
        begins_small &= not (shared or self._takes_quasi_newton) and (self._is_block or not self.is_large)
        whole = shared or (features <= WHOLE and not begins_small)
        apart = self.in_turns and features > WHOLE and not (self.traced or whole)
        if whole:
            step = ALIGNMENT if features <= WHOLE else 128
            capacities = [-(-features // step) * step]
        else:
            # Start below `WHOLE` if few rows bound the support, or if many problems repay compiling for it.
            small = [size for size in (128, 256) if rows <= 0.8 * size and not self.traced][:1]
            small = small or [256] * (apart and self.problems >= MANY_PROBLEMS)
            small = [128] * self.has_cheap_steps + [256] if begins_small else small
            enough = max(round_up(min(largest_support(rows), features), 32, 128), WHOLE)
            capacities = small + ladder(
                WHOLE, min(enough, LARGEST_TRACED_SET if self.traced else LARGEST_SET)
            )
        method = "admm" if self.method != "cd" else "cyclic" if self.device.scalar_loops else "parallel"
        in_turns = self.in_turns and whole and capacities[0] > TINY_GRAM
        is_short = self._folds_fill_a_pass or (self._is_block and self.staged)
        width = SHORT_STAGE if is_short else self.device.window
        if self._takes_quasi_newton:
            width = max(self.device.window // 4, self.device.window // 2 // self.problems)
        elif self.is_ruled_by_rows:
            in_turns, width = True, STAGE // 2
        return ByGram(
            tuple(capacities), width, method, whole, shared, apart, in_turns, self._takes_quasi_newton
        )

    def _by_gradients(self, on_working_set: bool) -> ByGradients:
        features, width = self.shape[1], self.device.gradient_window
        first = max(SMALLEST_GRADIENT_SET // max(self.outputs, 1), 128) if on_working_set else features
        capacities, buffered = tuple(ladder(first, features)), self.device.large_operand_first
        if self.outputs >= MANY_OUTPUTS:
            return ByGradients(capacities, width // 2, SHORT_GRADIENT_ROUND, buffered, self.is_ruled_by_rows)
        return ByGradients(capacities, width, LONG_GRADIENT_ROUND, buffered, self.is_ruled_by_rows)


def is_long(rows: int, features: int) -> bool:
    """Whether X may become its moments. `Plan.takes_moments` decides, given the folds and targets."""
    return rows >= max(FEWEST_LONG_ROWS, 2 * LEAST_SHORTENING * features) and features <= 4 * MOMENT_COLUMNS


def plan_for(design: Design, *inputs: Any, **fields: Any) -> Plan:
    """On the device in use. It is `traced` if the design or any of the engine's other `inputs` is."""
    kind = design.kind if design.has_columns else "operator"
    kind = "other" if kind == "packed" and design.is_sharded else kind
    return Plan(
        design.shape,
        design.entries,
        kind,
        hardware(),
        is_traced((design, inputs)),
        design.has_bands,
        design.is_streamed,
        min(device_bytes(), Plan.memory),
        design.entry_bytes,
        **fields,
    )
