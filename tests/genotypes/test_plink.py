"""Reading PLINK files, tidy and not."""

import shutil

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from tests.designs.kinds import random_calls
from tests.genotypes.files import write_plink
from tests.support import retune

CALLS = random_calls(7, 40)


def calls_of(G):
    return np.nan_to_num(np.asarray(G), nan=-1)


@given(st.integers(1, 13), st.integers(1, 6), st.integers(0, 2**32))
def test_any_shape_reads_back(tmp_path_factory, samples, variants, seed):
    calls = random_calls(samples, variants, seed)
    prefix = write_plink(tmp_path_factory.mktemp("plink") / "study.chr2", calls)
    np.testing.assert_array_equal(calls_of(sj.read_plink(prefix)), calls)


def test_bands_join_up_and_any_of_the_files_may_be_named(tmp_path, monkeypatch):
    retune(monkeypatch, unpacked_calls=7 * 16)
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
    assert G.samples.iloc[:, :2].to_dict("list") == {"fid": ["001", "002", "Müller"], "iid": ["1", "1", "NA"]}
    np.testing.assert_array_equal(G.samples[["sex", "phenotype"]].T, [[1, 2, np.nan], [np.nan, np.nan, 1.5]])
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


def test_real_files_match_their_expected_calls(data_folder):
    G = sj.read_plink(data_folder / "plink/lct")
    with np.load(data_folder / "plink/lct_expected.npz") as expected:
        np.testing.assert_array_equal(calls_of(G), expected["X"])
        assert G.variants["id"].tolist() == expected["feature_names"].tolist()
        assert G.variants["position"].tolist() == expected["position"].tolist()
        assert G.samples["iid"].tolist() == expected["sample_ids"].tolist()


@pytest.mark.parametrize(
    "header",
    ["FID IID PAT MAT SEX PHENOTYPE", "V1 V2 V3 V4 V5 V6", "0 1 2 3 4 5", '"fid" "id" "pa" "ma" "sex" "bmi"'],
)
def test_a_header_in_the_fam_is_refused_unless_it_is_a_comment(tmp_path, header):
    prefix, file = write_plink(tmp_path / "a", CALLS), tmp_path / "a.fam"
    lines = file.read_text()
    file.write_text(f"{header}\n{lines}")
    with pytest.raises(ValueError, match=r"Line 1 of .*a\.fam is a header"):
        sj.read_plink(prefix)
    file.write_text("#FID IID PAT MAT SEX PHENO1\n" + lines.replace("f2 ", "#2 "))
    assert sj.read_plink(prefix).samples["iid"].tolist() == [f"s{i}" for i in range(7)]


@given(st.integers(2, 16), st.integers(1, 3), st.integers(0, 2**32))
def test_lines_lost_from_the_fam_are_noticed(tmp_path_factory, samples, lost, seed):
    prefix = write_plink(tmp_path_factory.mktemp("plink") / "a", random_calls(samples + lost, 100, seed))
    file = prefix.with_suffix(".fam")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[lost:]))
    with pytest.raises(ValueError, match="must come from one export"):
        sj.read_plink(prefix)


def test_a_line_too_many_in_the_fam_is_refused(tmp_path):
    fam = "".join(f"f s{i} 0 0 1 -9\n" for i in range(8))
    with pytest.raises(ValueError, match="a line too many"):
        sj.read_plink(write_plink(tmp_path / "a", random_calls(7, 100), fam=fam))


def test_one_call_in_the_padding_of_many_variants_is_seen(tmp_path):
    calls = np.r_[random_calls(7, 9000), np.full((1, 9000), 2)]
    calls[7, 4001] = 1
    fam = "".join(f"f s{i} 0 0 1 -9\n" for i in range(7))
    with pytest.raises(ValueError, match="more than the 7 samples"):
        sj.read_plink(write_plink(tmp_path / "a", calls, fam=fam))


def test_variants_with_a_negative_position_are_dropped(tmp_path):
    prefix = write_plink(tmp_path / "a", CALLS[:, :3], "1 a 0 1 A G\n1 b 0 -2 A G\n1 c 0 0 A G")
    with pytest.warns(UserWarning, match="1 variants .* negative position"):
        G = sj.read_plink(prefix)
    assert G.variants["id"].tolist() == ["a", "c"]
    np.testing.assert_array_equal(calls_of(G), CALLS[:, [0, 2]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: ["FID IID PAT MAT SEX PHENOTYPE", *lines], "header"),
        (lambda lines: lines[1:], "holds calls"),
    ],
)
def test_real_files_with_a_line_gained_or_lost(data_folder, tmp_path, damage, message):
    shutil.copytree(data_folder / "plink", tmp_path / "copy", copy_function=shutil.copyfile)
    file = tmp_path / "copy/lct.fam"
    file.write_text("\n".join(damage(file.read_text().splitlines())))
    with pytest.raises(ValueError, match=message):
        sj.read_plink(file)


def test_inbred_lines_with_a_line_lost_from_the_fam_are_refused(tmp_path):
    prefix = write_plink(tmp_path / "a", 2 * np.random.default_rng(0).integers(0, 2, (8, 100)))
    file = prefix.with_suffix(".fam")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[1:]))
    with pytest.raises(ValueError, match="may hold more than the 7 samples"):
        sj.read_plink(prefix)


def test_more_columns_in_the_fam_fewer_in_the_bim_and_suffixes_in_capitals(tmp_path):
    fam = "".join(f"f{i} s{i} 0 0 2 {i}.5 7 NA\n" for i in range(7))
    write_plink(tmp_path / "a", CALLS[:, :2], "1 rs1 5 A G\n2 rs2 9 C T\n", fam)
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_suffix(file.suffix.upper()))
    for name in ("a", "a.BED"):
        G = sj.read_plink(tmp_path / name)
        np.testing.assert_array_equal(calls_of(G), CALLS[:, :2])
        assert G.variants.iloc[1].tolist() == ["rs2", "2", 9, "C", "T"]
        assert G.samples.iloc[3].tolist() == ["f3", "s3", 2, 3.5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_fam_is_decoded_as_phenotypes_are(tmp_path, encoding):
    prefix = write_plink(tmp_path / "a", CALLS[:2])
    prefix.with_suffix(".fam").write_text("0 Müller 0 0 1 -9\n0 Zoë 0 0 2 -9\n", encoding)
    assert sj.read_plink(prefix).samples["iid"].tolist() == ["Müller", "Zoë"]


def test_further_fields_in_a_compressed_bim_are_ignored(tmp_path):
    prefix = write_plink(tmp_path / "a", CALLS[:, :2])
    prefix.with_suffix(".bim").unlink()
    prefix.with_suffix(".bim.zst").write_bytes(zstandard.compress(b"1 a 0 5 A G x y\n2 b 0 9 C T\n"))
    assert sj.read_plink(prefix).variants.to_numpy().tolist() == [
        ["a", "1", 5, "A", "G"],
        ["b", "2", 9, "C", "T"],
    ]
