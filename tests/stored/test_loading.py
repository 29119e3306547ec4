"""What any release stored must still load whole, and predict what it did."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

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
