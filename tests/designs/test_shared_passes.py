"""Targets, folds and effects share their passes over a streamed X, and get the answers of separate fits."""

import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from benchmarks.cohort import write_cohort
from sparsejax.core.designs.placing import place
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import report, reporting_to
from sparsejax.core.passes import in_step, shared
from sparsejax.core.plan import Plan
from tests.designs.kinds import impute, random_calls
from tests.genotypes.files import write_plink
from tests.support import retune

SMALL = np.nan_to_num(impute(random_calls(12, 8))).round()


@shared
@kernel()
def correlate(design, vector):
    return design.correlate(vector, np.zeros(design.shape[1], design.dtype))


def streamed(calls, monkeypatch, prefix, **tuning):
    retune(monkeypatch, share_for_x=0.0, **tuning)
    return sj.read_plink(write_plink(prefix, calls))


def passes(G):
    return G._calls.store.rows_read / G.shape[1]


@given(counts=st.lists(st.integers(0, 3), min_size=2, max_size=3))
def test_jobs_within_jobs_take_the_passes_of_the_longest(tmp_path_factory, counts):
    with pytest.MonkeyPatch.context() as patch:
        G = streamed(SMALL.astype(int), patch, tmp_path_factory.getbasetemp() / "small")
        design, shares = place(G, np.float32, None)[0], []

        def vector(*seed):
            return np.random.default_rng(seed).normal(size=12).astype(np.float32)

        def job(at):
            return in_step(
                lambda fold: [correlate(design, vector(at, fold, k)) for k in range(counts[at])], [0, 1], 2
            )

        with reporting_to(shares.append):
            found = in_step(job, range(len(counts)), 3)
    assert passes(G) == max(counts) and shares == sorted(shares) and shares[-1] == 1
    for at, count in enumerate(counts):
        expected = [[vector(at, fold, k) @ SMALL for k in range(count)] for fold in (0, 1)]
        np.testing.assert_allclose(found[at], expected, atol=1e-5)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_in_one_job_ends_them_all(tmp_path, monkeypatch, error):
    design = place(streamed(SMALL.astype(int), monkeypatch, tmp_path / "a"), np.float32, None)[0]

    def job(at):
        while at < 2:
            report(correlate(design, np.ones(12, np.float32))[0] * 0)
        raise error

    with pytest.raises(error):
        in_step(job, range(3), 3)
    time.sleep(0.2)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sparsejax-job")]


def traits(calls, count, share_of_background=0):
    X, generator = impute(calls), np.random.default_rng(count)
    causal = generator.choice(X.shape[1], (count, 4), replace=False)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    background = X @ generator.normal(size=(X.shape[1], count)) * np.sqrt(share_of_background / X.shape[1])
    return X[:, causal].sum(axis=2) + background + generator.normal(size=(len(X), count)), causal


@pytest.mark.thorough
def test_four_traits_take_few_passes(tmp_path, monkeypatch):
    G = sj.read_plink(write_cohort(tmp_path / "a", 2000, 9000))
    Y, causal = traits(np.nan_to_num(np.asarray(G), nan=-1).astype(np.int8), 4)
    Y[:200, 1] = np.nan
    retune(monkeypatch, screened_entries=2**20)
    resident = sj.VariationalGarrote().fit(G, Y)
    retune(monkeypatch, screened_entries=2**20, share_for_x=0.0)
    G = sj.read_plink(tmp_path / "a")
    model = sj.VariationalGarrote().fit(G, Y)
    assert passes(G) < 40 and np.take_along_axis(model.support_, causal, 1).all()
    np.testing.assert_allclose(model.coef_, resident.coef_, atol=0.01)
    np.testing.assert_allclose(model.inclusion_, resident.inclusion_, atol=0.01)


@pytest.mark.thorough
def test_a_background_is_found_from_the_variants_that_fit_in_memory(tmp_path, monkeypatch):
    calls = random_calls(600, 1000, 2, missing=0.02).repeat(4, axis=1)  # Any quarter has the same kinship.
    Y, (causal,) = traits(calls[:, ::4], 1, 4)
    resident = sj.VariationalGarrote().fit(sj.Genotypes(calls[:500]), Y[:500, 0])
    monkeypatch.setattr(Plan, "resident_columns", 1000)
    tuning = {"largest_kinship": 64, "kinship_entries": 64, "screened_entries": 2**20}
    G = streamed(calls, monkeypatch, tmp_path / "a", **tuning)
    model = sj.VariationalGarrote().fit(G[:500], Y[:500, 0])
    assert passes(G) < 100 and sorted(np.flatnonzero(model.support_) // 4) == sorted(causal)
    assert model.background_share_ == pytest.approx(resident.background_share_, abs=0.1)
    assert np.corrcoef(model.predict(G[500:]), resident.predict(sj.Genotypes(calls[500:])))[0, 1] > 0.99


@pytest.mark.parametrize("share_of_background", [0, pytest.param(3, marks=pytest.mark.thorough)])
def test_susie_on_a_few_columns_is_susie_on_all(tmp_path, monkeypatch, share_of_background):
    calls = random_calls(200, 1500, 3, missing=0.02)
    calls[:180, 1::2] = calls[:180, ::2]
    Y, age = traits(calls, 2, share_of_background)[0], {"age": np.arange(200.0)}
    options = {"gamma_offset": np.r_[-1000, np.sin(np.arange(1500))], "tol": 1e-4}
    expected = sj.susie(sj.Genotypes(calls).with_covariates(age), Y, **options)
    G = streamed(calls, monkeypatch, tmp_path / "a")
    found = sj.susie(G.with_covariates(age), Y, **options)
    assert found.converged.all() and passes(G) < 40
    np.testing.assert_array_equal(found.support, found.inclusion > 0.5)
    for field, tolerance in {"inclusion": 2e-3, "coef": 2e-3, "elbo": 0.02, "noise_variance": 2e-3}.items():
        np.testing.assert_allclose(getattr(found, field), getattr(expected, field), atol=tolerance)
