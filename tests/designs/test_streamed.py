"""An X that stays on the host or on disk gives the answers of one that is on the device."""

import os
import pickle
import signal
import time

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from sparsejax.core.designs.placing import place
from sparsejax.core.designs.stream import reporting_reads
from sparsejax.core.lanes import reporting_to
from sparsejax.genetics.plink_calls import PlinkCalls
from tests.designs.kinds import impute, random_calls, sharding
from tests.designs.test_operations import check_operations, with_training_means
from tests.genotypes.files import write_plink
from tests.support import quick, retune

CALLS = random_calls(203, 700, missing=0.02)
AGE = np.random.default_rng(1).normal(50, 5, len(CALLS))
TRAIT = impute(CALLS)[:, [3, 250, 699]] @ [1.5, -1.5, 2] + AGE / 5 + np.random.default_rng(2).normal(size=203)


@pytest.fixture
def no_room(monkeypatch):
    return lambda **more: retune(monkeypatch, share_for_x=0.0, streamed_bytes=8000, **more)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return write_plink(tmp_path_factory.mktemp("streamed") / "study", CALLS)


def test_the_operations_on_a_view_of_a_file(prefix, no_room):
    no_room()
    rows, columns = np.r_[200:20:-2, 7, 7], np.r_[650:700, 0:400:3]
    G = sj.read_plink(prefix).with_covariates({"age": AGE})[rows, columns]
    assert place(G, np.float32, None)[0].is_streamed
    check_operations(G, with_training_means(CALLS[rows][:, columns], AGE[rows]))


def test_each_device_streams_its_share(prefix, no_room):
    no_room()
    G = sj.read_plink(prefix, variants=slice(301), sharding=sharding("both"))
    design = place(G, np.float32, None)[0]
    assert design.is_streamed and design.is_sharded
    check_operations(G, with_training_means(CALLS[:, :301]))


@pytest.mark.parametrize("order", "CF")
def test_the_operations_on_a_memory_map(tmp_path, no_room, order):
    no_room()
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float64, (203, 50), order == "F")
    X[:] = impute(CALLS[:, :50]) + 2e7
    assert place(X, np.float32, None)[0].is_streamed
    check_operations(X, lambda *_: np.array(X))


@given(seed=st.integers(0, 2**32))
def test_a_view_of_a_view_reads_and_counts_as_a_copy_does(prefix, seed):
    generator, whole = np.random.default_rng(seed), sj.read_plink(prefix)
    keys = [
        (generator.integers(0, rows, rows // 2), generator.random(columns) < 0.5)
        for rows, columns in [(203, 700)]
    ]
    keys.append((slice(int(generator.integers(8)), None), slice(None, None, -3)))
    with pytest.MonkeyPatch.context() as patch:
        retune(patch, share_for_x=0.0)
        view = sj.read_plink(prefix)[keys[0]][keys[1]]
    expected = CALLS[keys[0][0]][:, keys[0][1]][keys[1]]
    np.testing.assert_array_equal(np.nan_to_num(np.asarray(view), nan=-1), expected)
    assert view.statistics().equals(whole[keys[0]][keys[1]].statistics())


MODELS = {
    "lasso": (sj.Lasso, TRAIT),
    "garrote": (sj.VariationalGarrote, TRAIT),
    "greedy": (sj.GreedySubset, TRAIT),
    "susie": (sj.SuSiE, TRAIT),
    "shrinkage": (lambda: sj.AdaptiveShrinkage(draws=40), TRAIT),
    "logistic lasso": (sj.LogisticLasso, np.median(TRAIT) < TRAIT),
    "logistic garrote": (sj.LogisticGarrote, np.median(TRAIT) < TRAIT),
    "background": (lambda: sj.VariationalGarrote(polygenic=True), TRAIT),
}


@pytest.mark.filterwarnings("ignore:The chains disagree")
@pytest.mark.parametrize("name", quick(MODELS))
def test_a_streamed_fit_is_the_resident_one(prefix, no_room, name):
    make, y = MODELS[name]
    resident = make().fit(G := sj.read_plink(prefix).with_covariates({"age": AGE}), y)
    expected = resident.predict(G)
    no_room()
    model = make().fit(G := sj.read_plink(prefix).with_covariates({"age": AGE}), y)
    assert model.support_[[3, 250, 699]].all()
    # Padding changes the rounding, and a sampler's draws.
    np.testing.assert_allclose(model.coef_, resident.coef_, atol=0.15 if name == "shrinkage" else 0.01)
    assert np.corrcoef(model.predict(G), expected)[0, 1] > 0.99
    assert prefix.name.encode() not in pickle.dumps(model)


@pytest.mark.parametrize("call", quick(["path", "tuned"], "path"))
def test_packed_working_columns_reach_the_minimum_over_all_of_x_in_few_passes(
    tmp_path, no_room, monkeypatch, call
):
    calls = random_calls(400, 6000, 5, missing=0.02)
    X, generator = impute(calls), np.random.default_rng(0)
    y = X[:, ::600].sum(axis=1) + generator.normal(size=400)
    monkeypatch.setattr("sparsejax.core.plan.LARGEST_SET", 64)  # With 400 rows, a support may outgrow that.
    no_room(wide_block_entries=2**20, fewest_candidates=256)
    G = sj.read_plink(write_plink(tmp_path / "wide", calls))
    if call == "path":
        path = sj.lasso_path(G, y, np.geomspace(0.6, 0.1, 48), standardize=True)
    else:
        path = sj.Lasso().fit(G, y).path_
    assert path.converged.all() and G._calls.store.rows_read < 25 * 6000
    standardized = (X - X.mean(axis=0)) / X.std(axis=0)
    residuals = y - np.asarray(path.coef) @ X.T - np.asarray(path.intercept)[:, None]
    slopes = np.abs(residuals @ standardized) / 400 / np.asarray(path.alphas)[:, None]
    assert slopes.max() < 1.01 and slopes[np.asarray(path.support)].min() > 0.99


@pytest.mark.thorough
def test_jit_takes_genotypes_that_are_on_disk(prefix, no_room):
    expected = sj.omp_path(sj.read_plink(prefix), TRAIT, 3).coef
    no_room()
    found = jax.jit(lambda G, y: sj.omp_path(G, y, 3).coef)(sj.read_plink(prefix), TRAIT)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_pruning_and_components_stream(prefix, no_room):
    G = sj.read_plink(prefix)
    mask, components = G.prune(0.02), G.principal_components(2)
    no_room()
    G = sj.read_plink(prefix)
    np.testing.assert_array_equal(G.prune(0.02), mask)
    np.testing.assert_allclose(G.principal_components(2), components, atol=5e-3)


@pytest.mark.parametrize("model", [sj.Ridge(), sj.SpikeSlab(), sj.Horseshoe(), sj.DebiasedLasso()], ids=str)
def test_a_method_that_cannot_stream_says_so(prefix, no_room, model):
    no_room()
    with pytest.raises(MemoryError, match=r"203 × 700 values do not fit .* Pass fewer columns"):
        model.fit(sj.read_plink(prefix), TRAIT)


@pytest.mark.parametrize("change", ["shrinks", "vanishes"])
def test_a_file_that_changes_under_a_fit_is_named(tmp_path, no_room, monkeypatch, caplog, change):
    no_room()
    G, read = sj.read_plink(write_plink(tmp_path / "moving", CALLS)), PlinkCalls.read

    def meddle(store, index):
        if store.rows_read > 1000 and (bed := tmp_path / "moving.bed").exists():
            bed.unlink() if change == "vanishes" else os.truncate(bed, 100)
        return read(store, index)

    monkeypatch.setattr(PlinkCalls, "read", meddle)
    with pytest.raises(OSError, match=r"moving\.bed (is gone|has changed)"):
        sj.GreedySubset().fit(G, TRAIT)
    assert not caplog.records


def test_a_refusal_of_a_streamed_x_gives_a_remedy_that_applies(prefix, no_room):
    no_room(memory_bytes=2e5)
    with pytest.raises(MemoryError, match=r"Holding the chains .* fewer chains, .* fewer columns\.$"):
        sj.AdaptiveShrinkage().fit(sj.read_plink(prefix), TRAIT)


def test_ctrl_c_ends_a_pass_and_the_next_fit_is_right(prefix, no_room, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    no_room()
    G, read, blocks = sj.read_plink(prefix), PlinkCalls.read, []
    expected = sj.omp_path(G, TRAIT, 3).coef

    def slowly(store, index):
        blocks.append(index)
        if len(blocks) == 12:
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1 * (len(blocks) >= 12))
        return read(store, index)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PlinkCalls, "read", slowly)
        sj.omp_path(G, TRAIT, 3)
    assert len(blocks) < 18
    np.testing.assert_array_equal(sj.omp_path(G, TRAIT, 3).coef, expected)


def test_the_bar_moves_with_each_block_that_is_read(prefix, no_room):
    no_room()
    G, shares = sj.read_plink(prefix), []
    design = place(G, np.float32, None)[0]
    with reporting_to(shares.append), reporting_reads(2 * design.entries * design.entry_bytes):
        jax.block_until_ready(design.correlate(np.ones(203, np.float32), np.zeros(700, np.float32)))
    assert len(shares) > 3 and (np.diff(shares) > 0).all() and shares[-1] == pytest.approx(0.5, abs=0.02)


def test_pickled_genotypes_are_whole_or_refused(tmp_path, no_room, monkeypatch):
    no_room()
    G = sj.read_plink(write_plink(tmp_path / "kept", CALLS))[::2]
    stored = pickle.dumps(G)
    retune(monkeypatch, memory_bytes=20_000)
    with pytest.raises(MemoryError, match="Keep the files"):
        pickle.dumps(G)
    retune(monkeypatch)
    (tmp_path / "kept.bed").unlink()
    np.testing.assert_array_equal(np.nan_to_num(np.asarray(pickle.loads(stored)), nan=-1), CALLS[::2])
