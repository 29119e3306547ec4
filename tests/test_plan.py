"""The plan's cases, as `docs/solvers.md` has them."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from sparsejax.core.device.hardware import ACCELERATOR, CPU
from sparsejax.core.plan import ALIGNMENT, Plan, is_long, plan_for
from sparsejax.engines.preparing import prepare
from sparsejax.kernels.coordinate_descent import BLOCK

PACKAGE = Path(__file__).parent.parent / "sparsejax"


def plan(rows, features, kind="dense", device=CPU, entries=None, **fields):
    return Plan((rows, features), entries or rows * features, kind, device, **{"points": 100} | fields)


def route(plan):
    gradients, gram, *_ = plan.convex
    gram = gram and ("shared Gram" if gram.shared else "whole Gram" if gram.whole else "working set")
    return " then ".join(filter(None, [gradients and "gradients", gram]))


ONE_ALPHA = {"points": 1, "same_rows": True, "traced": True}
ROUTES = [
    (plan(1000, 20_000), "working set"),
    (plan(1000, 20_000, quadratic=False), "working set"),
    (plan(240_000, 50), "whole Gram"),
    (plan(240_000, 50, problems=6), "whole Gram"),
    (plan(240_000, 50, problems=6, same_rows=True), "shared Gram"),
    (plan(240_000, 50, quadratic=False), "whole Gram"),
    (plan(8000, 50_000, "sparse", entries=400_000), "gradients"),
    (plan(8000, 50_000, "sparse", entries=40_000_000), "working set"),
    (plan(8000, 50_000, "sparse", entries=400_000, method="cd"), "working set"),
    (plan(10**5, 10**5, "operator"), "gradients"),
    (plan(1797, 64, quadratic=False, outputs=10), "gradients"),
    (plan(200, 500, penalty="groups"), "whole Gram"),
    (plan(200, 600, penalty="groups"), "gradients"),
    (plan(200, 600, penalty="concave"), "gradients"),
    (plan(64, 256, problems=128, **ONE_ALPHA), "shared Gram"),
    (plan(256, 4096, problems=128, **ONE_ALPHA), "gradients then working set"),
    (plan(100, 200, stacked=True, **ONE_ALPHA), "gradients then whole Gram"),
]


@pytest.mark.parametrize(("plan", "expected"), ROUTES)
def test_the_lassos_route(plan, expected):
    assert route(plan) == expected


def test_a_long_x_becomes_its_moments_if_that_shortens_it_and_costs_less_than_the_passes():
    assert is_long(240_000, 50) and is_long(16_000, 1000) and not is_long(1000, 5) and not is_long(5000, 1000)
    assert plan(16_000, 1000, problems=6).takes_moments(5010, 1001)
    assert not plan(16_000, 1000).takes_moments(2002, 1001)
    assert not plan(16_000, 1000, problems=11).takes_moments(10_020, 1001)


def test_only_a_direct_call_on_a_cpu_cuts_a_working_set_out_of_a_sparse_x():
    cases = [{}, {"traced": True}, {"device": ACCELERATOR}]
    plans = [plan(8000, 50_000, "sparse", entries=400_000, **case) for case in cases]
    assert [each.convex.gradients.resident for each in plans] == [(1024, 25_000), None, None]


def test_a_trace_has_few_sizes_and_no_steps_that_need_values():
    direct, traced = plan(1000, 20_000), plan(1000, 20_000, traced=True)
    assert direct.convex.exact_steps and not traced.convex.exact_steps
    assert direct.mean_field.starts == (128, 320, 800) and traced.mean_field.starts == (128,)
    assert direct.mean_field.capacities == (0, 512, 1000) and traced.mean_field.capacities == (1000,)
    assert len(direct.sampler_capacities) > 1 == len(traced.sampler_capacities)
    assert plan(100, 200).homotopy and not plan(100, 200, traced=True).homotopy


def test_an_accelerator_takes_no_turns_and_no_eigenvectors_that_its_library_cannot_find():
    gram = plan(1000, 20_000, device=ACCELERATOR, problems=6, method="cd").convex.gram
    assert gram.method == "parallel" and not gram.apart
    assert plan(5000, 9000, device=ACCELERATOR).decompositions == ("gram", "svd")
    assert plan(30_000, 30_000, device=ACCELERATOR).decompositions == ("svd", "qr")


@given(
    shape=st.tuples(st.integers(1, 10**6), st.integers(1, 10**6)),
    device=st.sampled_from([CPU, ACCELERATOR]),
    penalty=st.sampled_from(["l1", "concave", "groups", "dense"]),
    problems=st.integers(1, 300),
    flags=st.fixed_dictionaries(dict.fromkeys(["traced", "same_rows", "quadratic"], st.booleans())),
)
def test_every_shape_has_a_route_whose_working_sets_grow(shape, device, penalty, problems, flags):
    gradients, gram, *_ = plan(*shape, device=device, penalty=penalty, problems=problems, **flags).convex
    assert gradients or gram
    for rounds in filter(None, [gradients, gram]):
        assert (np.diff(rounds.capacities) > 0).all()
    assert not gradients or gradients.capacities[-1] == shape[1]
    assert not gram or (not (np.array(gram.capacities) % BLOCK).any() and ALIGNMENT == BLOCK)
    assert not (gram and gram.whole) or gram.capacities[0] >= shape[1]


def test_it_is_made_from_a_design_and_knows_of_a_trace():
    X, seen = scipy.sparse.random_array((300, 40), density=0.1, rng=0), []
    design = prepare(X, np.zeros(300), None, None, True).design
    jax.eval_shape(lambda y: seen.append(plan_for(design, y)), 0.0)
    assert plan_for(design).kind == "sparse" and not plan_for(design).traced and seen[0].traced
    assert repr(seen[0]).startswith("Plan(shape=(320, 64)")


@pytest.mark.parametrize("layer", ["kernels", "engines", "solvers", "inference"])
def test_only_the_plan_asks_about_the_device_or_the_trace(layer):
    files = [file for file in (PACKAGE / layer).rglob("*.py") if file.name != "preparing.py"]
    assert [file.name for file in files if re.search(r"\b(hardware|tracing)\(", file.read_text())] == []


def test_the_working_columns_of_genotypes_stay_packed_if_rows_are_many_or_memory_is_short():
    cases = [(10_000, {}), (100_000, {}), (10_000, {"memory": 1e8}), (100_000, {"traced": True})]
    assert [plan(rows, 50_000, "packed", **more).keeps_packed for rows, more in cases] == [
        False,
        True,
        True,
        False,
    ]
