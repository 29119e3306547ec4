"""Switches that a group's columns, or all the targets, share."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, xlogy
from scipy.stats import f as fisher

import sparsejax as sj
from tests.designs.kinds import convert, random_calls

ROWS, FEATURES, TARGETS = 120, 24, 6
LABELS = np.array([7, 7, 7, 1, 2, 2, 3, 3, 3, 3, 4, 5, 6, 6, 8, 8, 8, 0, 0, 0, 0, 7, 9, 9])
GAMMAS = [-6.0, -3.0, -1.0]


def draw(seed, effect=0.35):
    """Columns 0, 1, 2 and 21, which are a group, matter to every target. A fifth of the cells are missing."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(ROWS, FEATURES)) + 0.5 * generator.normal(size=(ROWS, 1))
    coef = effect * generator.choice([-1, 1], (TARGETS, FEATURES)) * (LABELS == 7)
    Y = X @ coef.T + generator.normal(size=(ROWS, TARGETS))
    return X, Y, np.where(generator.random(Y.shape) < 0.2, np.nan, Y)


def price(effects, columns, samples):
    """As docs/garrote.md has it."""

    def level(effects, columns):
        return np.mean(samples / (samples - 2 - 0.6 * columns)) * (11.5 + effects / 2 + 4 * effects**0.5)

    return level(effects, columns) - level(1, 1)


def assert_solves_the_equations(X, Y, weights, labels, path):
    """In the caller's units, where a group's w is least squares on its columns, with no orthonormal basis."""
    members = [labels == label for label in np.unique(labels)]
    rows = np.where(np.isnan(Y), 0, weights[:, None]).T
    samples = rows.sum(axis=1)
    prices = np.array([price(own.sum() * len(rows), own.sum(), samples) for own in members])
    assert path.converged.all()
    for at, gamma in enumerate(path.gammas):
        m = np.array([path.inclusion[at, own][0] for own in members])
        assert_array_equal(path.inclusion[at], m @ members)
        evidence, energy = 0, np.sum(xlogy(m, m) + xlogy(1 - m, 1 - m) - (gamma - prices) * m)
        fields = np.atleast_2d(path.coef[at]), *np.atleast_1d(path.intercept[at], path.noise_variance[at])
        for y, own, coef, intercept, noise in zip(np.nan_to_num(Y.T), rows, *fields, strict=True):
            centred = own[:, None] ** 0.5 * (X - np.average(X, axis=0, weights=own))
            residual, squares = own**0.5 * (y - X @ coef - intercept), []
            assert abs(residual @ own**0.5) < 1e-6
            for group, switch in zip(members, m, strict=True):
                w = np.linalg.lstsq(centred[:, group], residual)[0] + coef[group]
                assert_allclose(coef[group], switch * w, atol=1e-6)
                squares.append(np.sum((centred[:, group] @ w) ** 2))
            assert_allclose(noise, (residual @ residual + (m * (1 - m)) @ squares) / own.sum(), rtol=1e-6)
            evidence += np.array(squares) / (2 * noise)
            energy += own.sum() / 2 * (1 + np.log(2 * np.pi * noise))
        assert_allclose(m, expit(gamma - prices + evidence), atol=1e-6)
        assert_allclose(path.free_energy[at], energy, rtol=1e-7)


@pytest.mark.parametrize("kind", ["groups", "targets", pytest.param("both", marks=pytest.mark.thorough)])
def test_a_solution_meets_the_equations(x64, kind):
    @settings(max_examples=6)
    @given(st.integers(0, 10**6))
    def check(seed):
        (X, _, Y), generator = draw(seed, 0.3), np.random.default_rng(seed)
        X, Y = X * 10 ** generator.uniform(-1, 1, FEATURES), Y * 10 ** generator.uniform(-1, 1, TARGETS) + 3
        weights, labels = generator.integers(1, 3, ROWS), np.arange(FEATURES) if kind == "targets" else LABELS
        y, loss = (np.nan_to_num(Y[:, 0], nan=3), "squared") if kind == "groups" else (Y, "multitask")
        path = sj.garrote_path(
            X, y, GAMMAS, sample_weight=weights, feature_groups=labels, loss=loss, tol=1e-9
        )
        assert path.support[-1, :3].any()
        assert_solves_the_equations(X, y.reshape(ROWS, -1), weights, labels, jax.device_get(path))

    check()


def test_one_effect_to_a_switch_is_the_plain_garrote():
    X, Y, _ = draw(0)
    plain = sj.garrote_path(X, Y[:, 0], GAMMAS)
    assert 0 < plain.support[0].sum() < plain.support[-1].sum()
    assert_array_equal(sj.garrote_path(X, Y[:, 0], GAMMAS, feature_groups=range(FEATURES)).coef, plain.coef)
    joint = sj.garrote_path(X, Y[:, :1], GAMMAS, loss="multitask")
    assert_allclose(joint.coef[:, 0], plain.coef, atol=2e-3)
    assert_allclose(joint.inclusion, plain.inclusion, atol=5e-3)
    assert_allclose(joint.free_energy, plain.free_energy, rtol=1e-5)


def test_only_the_span_of_a_group_matters():
    X, Y, _ = draw(1)
    X[:, 9] = X[:, 6] - X[:, 7]  # A column that its group spans adds nothing, and costs nothing.
    mixed = X.copy()
    mixed[:, LABELS == 7] = X[:, LABELS == 7] @ np.triu(np.ones((4, 4)))
    mixed[:, 9] = 1
    path, other = (sj.garrote_path(own, Y[:, 0], GAMMAS, feature_groups=LABELS) for own in (X, mixed))
    assert_array_equal(path.support[1], LABELS == 7)
    assert_allclose(other.predict(mixed), path.predict(X), atol=5e-3)
    assert_allclose(other.inclusion[:, 6], path.inclusion[:, 6], rtol=0.02)


@pytest.mark.parametrize("samples", [60, 200, 10_000])
def test_the_price_lets_no_null_group_in_more_often_than_a_null_column(samples):
    """From the F distribution of the gain. The test of the equations shows that a fit pays this price."""

    def chance(size, gain):
        degrees = samples - 1 - size
        return fisher.sf(np.expm1(2 * gain / samples) * degrees / size, size, degrees)

    gains = np.linspace(0.5, 15, 30)
    for size in (2, 3, 5, 10, 20, 30):
        assert (chance(size, gains + price(size, size, np.array(samples))) <= chance(1, gains)).all()


def test_a_tuned_fit_lists_whole_groups_and_the_levels_of_a_text_column():
    X, Y, _ = draw(2)
    frame = pd.DataFrame(X[:, :21]).add_prefix("x").assign(site=np.resize(list("abc"), ROWS))
    y = Y[:, 0] + 2 * (frame["site"] == "b")
    model = sj.VariationalGarrote(feature_groups=[*LABELS[:21], "site"]).fit(frame, y)
    assert sorted(map(str, model.summary()["group"])) == ["7"] * 3 + ["site"] * 3
    assert model.inclusion_[model.support_].min() > 0.99 and model.inclusion_[~model.support_].max() < 0.3
    with pytest.raises(ValueError, match="Read each group's probability"):
        model.credible_sets()


def test_targets_find_together_what_each_misses_whatever_their_units():
    X, _, Y = draw(3, 0.3)
    model = sj.MultiTaskGarrote().fit(X, Y)
    assert_array_equal(model.support_, LABELS == 7)
    assert_array_equal(model.n_samples_, np.sum(~np.isnan(Y), axis=0))
    assert sorted(model.credible_sets()["feature"]) == [0, 1, 2, 21]
    alone = sj.garrote_path(X, Y, model.gamma_, sample_weight=~np.isnan(Y))
    assert alone.support[:, 0, LABELS == 7].mean() < 0.7

    units = 10.0 ** np.arange(-3, 3)
    moved = sj.MultiTaskGarrote().fit(X, pd.DataFrame(Y * units).astype("Float64"))
    assert_allclose(moved.coef_ / units[:, None], model.coef_, atol=2e-3)
    assert_allclose(moved.scores_, model.scores_, rtol=1e-3)
    assert_allclose(moved.inclusion_, model.inclusion_, atol=1e-3)
    weighted = sj.MultiTaskGarrote().fit(X, np.nan_to_num(Y, nan=1e9), ~np.isnan(Y))
    assert_array_equal(weighted.coef_, model.coef_)
    assert weighted.score(X, Y) == model.score(X, Y) > 0.1


def test_copies_of_a_target_are_not_counted_as_more_evidence():
    X, Y, _ = draw(4, 0)
    y = Y[:, 0] + X[:, 5]
    copies = np.tile(y[:, None], TARGETS)
    model = sj.MultiTaskGarrote(-1.0).fit(X, copies)
    assert model.path_.support.sum() > 1  # The fit itself takes their noises to be independent.
    assert_array_equal(np.flatnonzero(model.inclusion_ > 0.5), [5])


def test_duplicate_columns_split_one_probability():
    X, _, Y = draw(5)
    X[:, 10] = X[:, 0]
    model = sj.MultiTaskGarrote(-3.0).fit(X, Y)
    assert_allclose(model.inclusion_[[0, 10]], 0.5, atol=0.01)
    assert model.support_[[0, 10]].sum() == 1


def test_what_cannot_be_honoured_is_refused():
    X, full, Y = draw(0)
    y, uneven = full[:, 0], 1 + (full > 0)
    for call, message in [
        (lambda: sj.garrote_path(X, y, feature_groups=[0, 0]), "2 labels, but X has 24"),
        (lambda: sj.garrote_path(X, y, feature_groups=[[0, 1], [1, 2]]), "cannot overlap"),
        (lambda: sj.LogisticGarrote(feature_groups=[[0, 1]]).fit(X, y > 0), "cannot overlap"),
        (lambda: sj.VariationalGarrote(feature_groups=LABELS, polygenic=True).fit(X, y), "Drop polygenic"),
        (lambda: sj.garrote_path(X, y, loss="multitask"), r"Pass \(samples, targets\)"),
        (lambda: sj.MultiTaskGarrote().fit(X, y), r"Pass \(samples, targets\)"),
        (lambda: sj.MultiTaskGarrote().fit(X, Y * [1, 1, np.nan, 1, 1, 1]), "Target 2 of y has no value"),
        (lambda: sj.MultiTaskGarrote().fit(X, full * np.inf), "at row 0, column 0"),
        (lambda: sj.MultiTaskGarrote(scoring="r2").fit(X, Y), "Drop scoring"),
        (lambda: sj.MultiTaskGarrote(GAMMAS * 2).fit(X, Y), "gamma has shape"),
        (
            lambda: sj.garrote_path(X, full, loss="multitask", sample_weight=uneven),
            "differs among the targets",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.thorough
def test_two_classes_meet_the_score_equations_of_their_group():
    X, Y, _ = draw(6, 0.8)
    model = sj.LogisticGarrote(-4.0, feature_groups=LABELS).fit(X, Y[:, 0] > 0)
    assert_array_equal(model.support_, LABELS == 7)
    own, errors = X[:, LABELS == 7], (Y[:, 0] > 0) - model.predict_proba(X)[:, 1]
    # The prior is N(0, 5²) on each direction of the group that has a variance of 1.
    assert_allclose(own.T @ errors, np.cov(own.T, bias=True) @ model.coef_[LABELS == 7] / 25, atol=0.02)


@pytest.mark.thorough
def test_people_with_genotypes_count_for_the_traits_that_they_have():
    calls, (X, _, Y) = random_calls(ROWS, FEATURES - 1, missing=0), draw(7, 0)
    Y = Y + 0.7 * calls[:, [4]] + X[:, [0]]
    packed, dense = (
        sj.MultiTaskGarrote(-3.0, keep=[FEATURES - 1]).fit(convert(kind, calls, X[:, 0]), Y)
        for kind in ("packed", "dense")
    )
    assert_array_equal(np.flatnonzero(packed.support_), [4, FEATURES - 1])
    assert_array_equal(packed.n_samples_, np.sum(~np.isnan(Y), axis=0))
    assert_allclose(packed.coef_, dense.coef_, atol=2e-3)
