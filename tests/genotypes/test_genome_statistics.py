"""From a file of association results and a panel to loci and a score."""

import functools
import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sparsejax as sj
from tests.genotypes.files import write_plink
from tests.support import quick

FEATURES, SAMPLES, CAUSES = 700, 4000, [50, 333, 610]
VARIANTS = pd.DataFrame(
    {"id": [f"rs{j}" for j in range(FEATURES)], "chromosome": "1", "position": 100 + np.arange(FEATURES)}
).assign(counted_allele="A", other_allele="G")
needs_plink = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")


def people(count, seed):
    """Haplotypes that keep their last allele nine times in ten."""
    generator = np.random.default_rng(seed)
    alleles, keeps = generator.random((2, FEATURES, 2, count)) < np.reshape([0.3, 0.9], (2, 1, 1, 1))
    for j in range(1, FEATURES):
        alleles[j] = np.where(keeps[j], alleles[j - 1], alleles[j])
    return alleles.sum(axis=1).T


@functools.cache
def cohort():
    X = people(SAMPLES, 0)
    y = X[:, CAUSES] @ [0.4, -0.5, 0.3] + np.random.default_rng(1).normal(size=SAMPLES)
    return X, y / y.std(), sj.Genotypes(people(400, 2), VARIANTS)


def results(y=None):
    X, y = cohort()[0], cohort()[1] if y is None else y
    r = np.corrcoef(X.T, y)[-1, :-1]
    z = r * np.sqrt((SAMPLES - 2) / (1 - r**2))
    return VARIANTS.assign(z=z, n=SAMPLES, frequency=X.mean(axis=0) / 2)


def test_a_study_needs_its_size():
    with pytest.raises(ValueError, match="Pass n_samples"):
        sj.read_summary_statistics(results().drop(columns="n"), cohort()[2])


def test_the_report_says_what_became_of_each_variant():
    frame = results()
    frame.loc[3, ["counted_allele", "other_allele"]] = "g", "a"
    frame.loc[3, ["z", "frequency"]] = -frame["z"][3], 1 - frame["frequency"][3]
    frame.loc[5, ["id", "position"]] = "new", 99_999
    frame.loc[7, "other_allele"], frame.loc[9, "z"], frame.loc[11, "n"] = "C", np.nan, 500
    frame.loc[334:336, "z"] *= -1
    report = sj.read_summary_statistics(frame[::-1], cohort()[2]).report.set_index("id")["status"]
    expected = {"rs3": "recoded", "new": "absent"} | {
        f"rs{j}": "inconsistent" for j in (7, 9, 11, 334, 335, 336)
    }
    assert report[report != "used"].to_dict() == expected


MODELS = [sj.SuSiE(), sj.AdaptiveShrinkage(), sj.VariationalGarrote(), sj.Lasso()]


@pytest.mark.parametrize("model", quick(MODELS, *MODELS[:2]), ids=repr)
def test_a_fit_finds_the_causes_and_scores_other_people(model):
    X, y, panel = cohort()
    model = pickle.loads(pickle.dumps(model.fit(sj.read_summary_statistics(results(), panel))))
    assert model.support_[CAUSES].all() and (model.support_.sum() == 3 or isinstance(model, sj.Lasso))
    new = people(300, 3)
    truth = new[:, CAUSES] @ np.linalg.lstsq(np.c_[X[:, CAUSES], y**0], y)[0][:3]
    recoded = sj.Genotypes(2 - new, VARIANTS.assign(counted_allele="G", other_allele="A"))[:, ::-1]
    assert np.corrcoef(model.predict(recoded), truth)[0, 1] > 0.95
    if not isinstance(model, sj.Lasso):  # That shrinks even large effects.
        assert np.var(model.predict(recoded) - truth) < 0.15 * truth.var()
    assert abs(model.predict(panel).mean()) < 1e-3
    if isinstance(model, sj.SuSiE):
        assert {"position", "inclusion", "set_size", "set_span"} <= set(model.summary())
    if isinstance(model, sj.AdaptiveShrinkage):
        assert_allclose(model.explained_, truth.var(), atol=0.04)

    model.fit(sj.read_summary_statistics(results(np.random.default_rng(4).normal(size=SAMPLES)), panel))
    assert not model.support_.any() and model.predict(panel).var() < 0.003


@pytest.mark.thorough
def test_an_excluded_variant_has_no_effect_and_is_in_no_set():
    offset = np.where(np.arange(FEATURES) == CAUSES[0], -1000, 0)
    model = sj.AdaptiveShrinkage(gamma_offset=offset).fit(sj.read_summary_statistics(results(), cohort()[2]))
    assert model.support_[CAUSES].tolist() == [False, True, True]
    assert model.coef_[CAUSES[0]] == model.inclusion_[CAUSES[0]] == 0


@needs_plink
def test_plink2_reproduces_the_score(tmp_path):
    model = sj.SuSiE().fit(sj.read_summary_statistics(results(), cohort()[2]))
    model.write_scores(tmp_path / "weights")
    prefix = write_plink(tmp_path / "new", people(60, 3))
    command = f"plink2 --bfile {prefix} --score weights 1 2 header-read cols=+scoresums"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    sums = pd.read_csv(tmp_path / "plink2.sscore", sep="\t").iloc[:, -1]
    assert_allclose(sums + model.intercept_, model.predict(sj.read_plink(prefix)), atol=1e-4)
