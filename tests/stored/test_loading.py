"""What any release stored must still load whole, and predict what it did."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import sparsejax as sj
from tests.stored import genome

FILES = sorted(Path(__file__).parent.glob("*.pickle"))


def test_there_are_stored_files():
    assert FILES


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_stored_fits_predict_as_they_did(file):
    for name, (fit, X, expected) in pickle.loads(file.read_bytes()).items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(fit.predict(X), expected, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(fit.predict(X), expected, err_msg=name)
        path = fit
        if hasattr(fit, "summary"):
            assert len(fit.summary()) == np.broadcast_to(fit.support_, fit.coef_.shape).sum(), name
            assert repr(clone(fit)) == repr(fit)
            path = getattr(fit, "path_", None)
        if path is not None:
            assert all(hasattr(path, field.name) for field in dataclasses.fields(path)), name


@pytest.mark.parametrize("file", sorted(genome.FOLDER.glob("*.pickle")), ids=lambda file: file.stem)
def test_stored_summary_statistics_give_the_fits_that_they_did(file):
    (statistics, of_lasso, model, predictions), (_, panel, causes) = (
        pickle.loads(file.read_bytes()),
        genome.study(),
    )
    np.testing.assert_allclose(model.predict(panel), predictions, atol=1e-4)
    np.testing.assert_allclose(sj.Lasso(0.1).fit(statistics).coef_, of_lasso, atol=2e-3)
    np.testing.assert_array_equal(sj.SuSiE().fit(statistics).support_, causes)
    assert set(statistics.report["status"]) == {"used"}


def test_a_saved_linkage_of_the_first_format_serves_as_its_panel_does():
    results, panel, _ = genome.study()
    saved = sj.Linkage.load(genome.FOLDER / "linkage-1")
    found, expected = (
        sj.Lasso(0.1).fit(sj.read_summary_statistics(results, x)).coef_ for x in (saved, panel)
    )
    assert expected.any()
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("method", ["exact", "sample"])
def test_a_known_noise_that_was_stored_as_very_many_degrees_gives_the_same_intervals(method):
    X, y, _ = sj.datasets.make_regression(12, 3, effects=[2, 0, 0])
    model = sj.SpikeSlab(method, -1.0, 1.0, noise_variance=9.0).fit(X, y)
    expected, model._degrees = model.intervals(), np.array([1e9 + 11])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).intervals(), expected)
