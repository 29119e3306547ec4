"""Dense linkage: no effect counts twice, and a panel's is computed once."""

import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.support import quick

FEATURES, SAMPLES = 3000, 200_000
VARIANTS = pd.DataFrame(
    {"id": [f"rs{j}" for j in range(FEATURES)], "position": 400 * np.arange(1, 1 + FEATURES)}
)
VARIANTS = VARIANTS.assign(chromosome="1", counted_allele="A", other_allele="G")


def people(count, seed):
    """Each haplotype copies one of 16 founders for about 100 variants at a time."""
    founders, generator = np.random.default_rng(0).random((16, FEATURES)) < 0.3, np.random.default_rng(seed)
    segments = np.cumsum(generator.random((2, count, FEATURES)) < 1 / 100, axis=-1)
    sources = np.take_along_axis(generator.integers(16, size=(2, count, segments.max() + 1)), segments, -1)
    return founders[sources, np.arange(FEATURES)].sum(axis=0, dtype=np.int8)


@functools.cache
def population():
    """Standardised columns of unit length, their standard deviations, and another 500 people's linkage."""
    X = people(4000, 1).astype(np.float32)
    spread = X.std(axis=0)
    X = (X - X.mean(axis=0)) / spread.clip(1e-6) / len(X) ** 0.5
    return X, spread, sj.Linkage(sj.Genotypes(people(500, 2), VARIANTS))


def study(effects, seed=0, samples=SAMPLES):
    """For `effects` on the scale of z."""
    X = population()[0]
    z = (X @ np.float32(effects) + np.random.default_rng(seed).standard_normal(len(X), np.float32)) @ X
    return VARIANTS.assign(z=z / np.sqrt(1 - z**2 / samples), n=samples)


def one_cause(cause, z):
    return z * (np.arange(FEATURES) == cause)


def beside_cuts():
    """The last variant of one block, the first of the next, and one in the middle."""
    first, second = (block.members for block in population()[2]._parts.blocks[:2])
    return first[-1], second[0], second[len(second) // 2]


@pytest.mark.parametrize("z", quick([8, 25, 60], 25))
def test_a_cause_has_one_set_wherever_it_lies_against_a_cut(z):
    for seed, cause in enumerate(beside_cuts()):
        S = sj.read_summary_statistics(study(one_cause(cause, z), seed), population()[2])
        sets = sj.SuSiE().fit(S).credible_sets()
        assert sets["set"].nunique() == 1 and f"rs{cause}" in set(sets["feature"])


def test_with_a_large_panel_all_that_an_effect_adds_to_its_neighbours_is_taken_out():
    """Every variant has a correlation of about 0.05 with the first, and none stands out."""
    generator = np.random.default_rng(0)
    calls = generator.binomial(2, 0.5, (20_000, 60))
    calls = np.int8(np.where(generator.random(calls.shape) < 0.05, calls[:, :1], calls))
    frame = VARIANTS[:60].assign(z=100 * np.corrcoef(calls.T)[0], n=10**8)
    S = sj.read_summary_statistics(frame, sj.Genotypes(calls, VARIANTS[:60]))
    assert frame["z"][30:].mean() > 4 and np.abs(S._design.marginals.z[30:]).max() < 1


MODELS = [sj.AdaptiveShrinkage(), sj.GreedySubset(), sj.VariationalGarrote()]


@pytest.mark.parametrize("model", quick(MODELS, MODELS[0]), ids=repr)
def test_no_method_counts_it_twice(model):
    (X, spread, linkage), cause = population(), beside_cuts()[0]
    model.fit(sj.read_summary_statistics(study(one_cause(cause, 30)), linkage))
    used = pd.Index(VARIANTS["id"]).get_indexer(model.feature_names_in_)
    score = X[:, used] @ (model.coef_ * spread[used]) * SAMPLES**0.5
    assert score @ X[:, cause] > 0.95 * np.linalg.norm(score) and model.support_.sum() == 1
    assert_allclose(np.linalg.norm(score), 30, rtol=0.15)
    assert_allclose(getattr(model, "explained_", 900 / SAMPLES), 900 / SAMPLES, rtol=0.2)


@pytest.mark.thorough
def test_a_score_of_many_effects_is_as_good_as_that_from_the_individuals_and_no_larger():
    calls, generator = people(5000, 3), np.random.default_rng(0)
    truth = (calls - calls.mean(axis=0)) @ (
        generator.normal(size=FEATURES) * (generator.random(FEATURES) < 0.02)
    )
    truth *= 0.05**0.5 / truth.std()
    X, y = calls[:4000], truth[:4000] + generator.normal(0, 0.95**0.5, 4000)
    r = (y - y.mean()) @ X / (4000 * y.std() * X.std(axis=0).clip(1e-9))
    S = sj.read_summary_statistics(
        VARIANTS.assign(z=r * np.sqrt(3998 / (1 - r**2)), n=4000), sj.Genotypes(X, VARIANTS)
    )
    new = sj.Genotypes(calls[4000:], VARIANTS)
    model, direct = sj.AdaptiveShrinkage().fit(S), sj.AdaptiveShrinkage().fit(sj.Genotypes(X, VARIANTS), y)
    (mean, sd), expected = model.predict(new, return_std=True), direct.predict(new)
    assert np.corrcoef(mean, truth[4000:])[0, 1] > 0.9 * np.corrcoef(expected, truth[4000:])[0, 1]
    assert_allclose([mean.std(), model.explained_], [expected.std(), direct.explained_], rtol=0.2)
    assert_allclose(np.mean(sd**2) - model.noise_variance_, np.var(mean - truth[4000:]), rtol=0.5)


@pytest.mark.parametrize("seed", range(3))
def test_variants_with_a_third_of_their_neighbours_samples_are_used(seed):
    cause, generator = beside_cuts()[2], np.random.default_rng(seed)
    whole, share = study(one_cause(cause, 20)), generator.uniform(1 / 3, 1, FEATURES)
    z = whole["z"] * share**0.5 + generator.normal(size=FEATURES) * (1 - share) ** 0.5
    S = sj.read_summary_statistics(whole.assign(z=z, n=share * SAMPLES), population()[2])
    sets = sj.SuSiE().fit(S).credible_sets()
    assert "inconsistent" not in set(S.report["status"])
    assert sets["set"].nunique() == 1 and f"rs{cause}" in set(sets["feature"])


def test_a_lead_that_the_panel_lacks_is_named():
    frame = study(one_cause(100, 12))
    frame.loc[FEATURES] = frame.loc[100].to_dict() | {"id": "lead", "position": 40_001, "z": 20}
    with pytest.warns(UserWarning, match=r"lead at 1:40001 \(\|z\| = 20.0, absent\)"):
        sj.read_summary_statistics(frame, population()[2])


def test_a_file_whose_signs_were_dropped_is_refused():
    frame = study(one_cause(100, 12))
    is_rarer = people(500, 2).mean(axis=0) < 1
    first, second = np.where(is_rarer, [["A"], ["G"]], [["G"], ["A"]])
    for alleles in ({}, {"counted_allele": first, "other_allele": second}):
        with pytest.raises(ValueError, match="signs were dropped"):
            sj.read_summary_statistics(frame.assign(z=frame["z"].abs(), **alleles), population()[2])


@pytest.mark.parametrize("fault", ["mostly dropped", "scrambled"])
def test_signs_that_contradict_the_linkage_are_refused(fault):
    """Each third variant has a twin, and a mirror image."""
    generator, frame = np.random.default_rng(0), study(np.random.default_rng(1).normal(size=FEATURES))[:600]
    calls = people(500, 2)[:, :600:3].repeat(3, axis=1)
    calls[:, 2::3] = 2 - calls[:, 2::3]
    frame = frame.assign(z=np.outer(frame["z"][::3], [1, 1, -1]).ravel())
    panel = sj.Genotypes(calls, VARIANTS[:600])
    assert (sj.read_summary_statistics(frame, panel).report["status"] == "used").mean() > 0.95
    wrong = (
        (frame["z"] < 0) & (frame.index > 30) if fault == "mostly dropped" else generator.random(600) < 0.2
    )
    with pytest.raises(ValueError, match="signs of the effects contradict the panel"):
        sj.read_summary_statistics(frame.assign(z=np.where(wrong, -1, 1) * frame["z"]), panel)


def test_a_strong_effect_may_give_close_proxies_opposite_signs():
    """They are uncorrelated with the cause but for the few people in whom they differ."""
    generator = np.random.default_rng(0)
    cause, base = generator.binomial(1, 0.5, (2, 2000))
    differs = generator.random((2000, 100)) < 0.03
    proxies = np.where(differs, cause[:, None] ^ (np.arange(100) % 2), base[:, None])
    calls = np.int8(np.c_[cause, proxies])
    z = 200 * np.corrcoef(calls.T)[0]
    assert np.mean((z[1:-1] * z[2:] < 0) & (np.minimum(abs(z[1:-1]), abs(z[2:])) > 2)) > 0.2
    frame = VARIANTS[:101].assign(z=z, n=10**7)
    S = sj.read_summary_statistics(frame, sj.Genotypes(calls, VARIANTS[:101]))
    assert (S.report["status"] == "used").all()


def test_effects_that_are_all_for_the_raising_allele_are_used():
    frame = study(np.random.default_rng(0).normal(size=FEATURES))
    first, second = np.where(frame["z"] > 0, [["A"], ["G"]], [["G"], ["A"]])
    raising = frame.assign(z=frame["z"].abs(), counted_allele=first, other_allele=second)
    found, expected = (sj.read_summary_statistics(own, population()[2]) for own in (raising, frame))
    assert_array_equal(found._target, expected._target)


def test_a_z_score_that_its_proxies_do_not_share_is_set_aside():
    calls, frame = people(500, 2)[:, :300], study(np.zeros(FEATURES))[:300]
    calls[:, 101] = calls[:, 102] = calls[:, 100]
    frame.loc[100:102, "z"] = [15, 0.5, 0.5]
    with pytest.warns(UserWarning, match="rs100 .*stray"):
        S = sj.read_summary_statistics(frame, sj.Genotypes(calls, VARIANTS[:300]))
    assert S.report.query("status == 'inconsistent'")["id"].tolist() == ["rs100"]
    assert not sj.SuSiE().fit(S).support_.any()


@pytest.mark.parametrize("model", quick(MODELS[1:], MODELS[1]), ids=repr)
def test_very_strong_effects_bring_no_chance_ones_with_them(model):
    """Their blocks' noise is overstated, which must not lower the bar in the others."""
    causes, chromosome = [200, 1100, 1700], np.where(VARIANTS.index < 2000, "1", "2")
    frame = study(one_cause(np.c_[causes], 60).sum(axis=0)).assign(chromosome=chromosome)
    frame.loc[2000:, "z"] = study(np.zeros(FEATURES))["z"][2000:]
    panel = sj.Genotypes(people(500, 2), VARIANTS.assign(chromosome=chromosome))
    model.fit(sj.read_summary_statistics(frame, panel))
    assert model.feature_names_in_[model.support_].tolist() == [f"rs{cause}" for cause in causes]


def test_effects_that_explain_more_than_all_of_y_are_refused():
    frame = study(one_cause([[100], [1500], [2900]], 50).sum(axis=0))
    with pytest.raises(ValueError, match="times the variance of y"):
        sj.read_summary_statistics(frame.assign(n=1000), population()[2])


def test_prior_odds_choose_among_twins_and_may_name_other_variants():
    calls = people(500, 2)[:, :300]
    calls[:, 101] = calls[:, 100]
    frame = study(one_cause(100, 12))[:300]
    S = sj.read_summary_statistics(
        frame.assign(z=frame["z"].mask(frame.index == 101, frame["z"][100])),
        sj.Genotypes(calls, VARIANTS[:300]),
    )
    offset = pd.Series(np.log(3) * (VARIANTS.index == 101), VARIANTS["id"])[::-1]
    shares = sj.SuSiE(gamma_offset=offset).fit(S).credible_sets().set_index("feature")["probability"]
    assert_allclose(shares["rs101"] / shares["rs100"], 3, rtol=0.02)


def test_a_saved_or_pickled_linkage_gives_the_same_statistics(tmp_path):
    linkage, frame = population()[2], study(one_cause(beside_cuts()[0], 25))[::2]
    linkage.save(tmp_path / "ld")
    mapped = sj.Linkage.load(tmp_path / "ld")
    mapped.save(tmp_path / "ld")  # Over the files that it is reading.
    expected = sj.read_summary_statistics(frame, linkage)
    for other in (mapped, sj.Linkage.load(str(tmp_path / "ld")), pickle.loads(pickle.dumps(mapped))):
        found = sj.read_summary_statistics(frame, other)
        assert repr(other) == repr(linkage)
        assert_array_equal(found._target, expected._target)
        pd.testing.assert_frame_equal(found.report, expected.report)
    assert not mapped._parts.blocks[0].factor.flags.writeable and [
        file.name for file in tmp_path.iterdir()
    ] == ["ld"]


def test_saving_loses_no_other_file_and_loading_names_what_is_wrong(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for place in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(FileExistsError, match="new or empty"):
            population()[2].save(place)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(FileNotFoundError, match="Linkage"):
        sj.Linkage.load(tmp_path)
    population()[2].save(folder := tmp_path / "ld")
    (folder / "factors.npy").write_bytes((folder / "factors.npy").read_bytes()[:-100])
    with pytest.raises(ValueError, match="not whole"):
        sj.Linkage.load(folder)
    (folder / "linkage.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match="later sparsejax"):
        sj.Linkage.load(folder)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["eas", "lct"])
def test_one_cause_on_real_linkage_has_one_set(data_folder, name):
    panel, held = sj.read_plink(data_folder / "plink" / name), []
    X = np.asarray(panel, float)
    X = np.nan_to_num(X - np.nanmean(X, axis=0))
    X /= np.linalg.norm(X, axis=0).clip(1e-9)
    for seed in range(10):
        cause = (generator := np.random.default_rng(seed)).choice(np.flatnonzero(X.any(axis=0)))
        frame = panel.variants.assign(z=(10 * X[:, cause] + generator.normal(size=len(X))) @ X, n=SAMPLES)
        sets = sj.SuSiE().fit(sj.read_summary_statistics(frame, panel)).credible_sets()
        held += (sets["feature"] == panel.variants["id"][cause]).groupby(sets["set"]).any().tolist()
    assert len(held) == 10 and sum(held) >= 9
