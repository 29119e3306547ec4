"""Reading PLINK files, tidy and not."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from sparsejax.core import genotypes
from tests.designs.kinds import random_calls
from tests.genotypes.files import write_plink

CALLS = random_calls(7, 40)


def calls_of(G):
    return np.nan_to_num(np.asarray(G), nan=-1)


@given(st.integers(1, 13), st.integers(1, 6), st.integers(0, 2**32))
def test_any_shape_reads_back(tmp_path_factory, samples, variants, seed):
    calls = random_calls(samples, variants, seed)
    prefix = write_plink(tmp_path_factory.mktemp("plink") / "study.chr2", calls)
    np.testing.assert_array_equal(calls_of(sj.read_plink(prefix)), calls)


def test_bands_join_up_and_any_of_the_files_may_be_named(tmp_path, monkeypatch):
    monkeypatch.setattr(genotypes, "BAND", 7 * 16)
    write_plink(tmp_path / "a", CALLS)
    for name in ("a", "a.bed", "a.fam"):
        np.testing.assert_array_equal(calls_of(sj.read_plink(str(tmp_path / name))), CALLS)


@pytest.mark.parametrize("gap", ["\t", " ", "  \t"])
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", " \n\n")])
def test_untidy_tables(tmp_path, gap, start, end):
    variants = ["X . 0 5 1 2", "MT . 0.5 1e+05 2 0", "01 NA 0 7 T TA", "1 NA 0 7 T C"]
    samples = ["001 1 0 0 1 -9", "002 1 0 0 F NA", "Müller NA 0 0 0 1.5"]
    bim, fam = (start + end.join(lines).replace(" ", gap) for lines in (variants, samples))
    G = sj.read_plink(write_plink(tmp_path / "a", CALLS[:3, :4], bim, fam))
    assert G.variants.to_dict("list") == {
        "id": [".", ".", "NA", "NA"],
        "chromosome": ["X", "MT", "01", "1"],
        "position": [5, 100_000, 7, 7],
        "counted_allele": ["1", "2", "T", "T"],
        "other_allele": ["2", "0", "TA", "C"],
    }
    assert G.samples.to_dict("list") == {"fid": ["001", "002", "Müller"], "iid": ["1", "1", "NA"]}
    np.testing.assert_array_equal(calls_of(G), CALLS[:3, :4])


def without_lines(count):
    return lambda content: b"".join(content.splitlines(keepends=True)[:-count])


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("bed", lambda content: content[:-1], r"a\.bed has 82 bytes.* need 83\. The \.bed is truncated"),
        ("bed", lambda content: b"", r"a\.bed has 0 bytes.* truncated"),
        ("bed", lambda content: b"\x1f\x8b" + content, r"a\.bed is not a PLINK 1 \.bed file"),
        ("bed", lambda content: content[:2] + b"\0" + content[3:], r"a\.bed is ordered by sample"),
        ("bim", without_lines(1), r"39 variants in .*a\.bim need 81\. The counts disagree"),
        ("fam", without_lines(3), r"4 samples in .*a\.fam .* counts disagree"),
        ("fam", without_lines(1), r"more than the 6 samples in .*a\.fam"),
        ("fam", lambda content: b"", r"a\.fam is empty"),
        ("fam", lambda content: content.replace(b"s2 0 0", b"s2"), r"Line 3 of .*a\.fam has 4 fields"),
        ("fam", lambda content: content.replace(b"s2", b"\xfc"), r"a\.fam is not UTF-8"),
        ("bim", lambda content: content.replace(b"101", b"1.5"), r"a\.bim gives variant 2, 'rs1', .*'1\.5'"),
    ],
)
def test_damage_is_named(tmp_path, suffix, damage, message):
    prefix, file = write_plink(tmp_path / "a", CALLS), tmp_path / f"a.{suffix}"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=message):
        sj.read_plink(prefix)


@pytest.mark.parametrize("suffix", ["bed", "bim", "fam"])
def test_a_missing_companion_is_named(tmp_path, suffix):
    prefix = write_plink(tmp_path / "a", CALLS)
    (tmp_path / f"a.{suffix}").unlink()
    with pytest.raises(FileNotFoundError, match=rf"Cannot find \S*a\.{suffix}\. "):
        sj.read_plink(prefix)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "bed_reader", None)
    with pytest.raises(ImportError, match=r"sparsejax\[plink\]"):
        sj.read_plink("a")


def test_real_files_match_their_expected_calls(data_folder):
    G = sj.read_plink(data_folder / "plink/lct")
    with np.load(data_folder / "plink/lct_expected.npz") as expected:
        np.testing.assert_array_equal(calls_of(G), expected["X"])
        assert G.variants["id"].tolist() == expected["feature_names"].tolist()
        assert G.variants["position"].tolist() == expected["position"].tolist()
        assert G.samples["iid"].tolist() == expected["sample_ids"].tolist()
