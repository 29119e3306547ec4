"""Tables of traits, however they were saved."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsejax as sj
from tests.genotypes.files import write_plink

ROWS = [
    ["FID", "IID", "height", "status", "site"],
    ["f1", "007", "1.75", "1", "Malmö"],
    ["f2", "Müller", "NA", "2", "Lund"],
    ["f3", "s3", "-0.5", "-9", "NA"],
]
CLEAN = pd.DataFrame(
    {"height": [1.75, np.nan, -0.5], "status": [1, 2, np.nan], "site": ["Malmö", "Lund", None]},
    pd.Index(["007", "Müller", "s3"], name="iid"),
)


def read(folder, text, encoding="utf-8"):
    (file := folder / "traits.txt").write_bytes(text.encode(encoding))
    return sj.read_phenotypes(file)


@settings(max_examples=200)
@given(
    st.sampled_from(["\t", " ", "   ", ",", ";", ", "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([["FID", "IID"], ["#FID", "IID"], ["fid", "iid"], ["#IID"], ["ID"], ["sample_id"]]),
    st.sampled_from(["", "Traits by ID, 2024\n\n", "# exported\n"]),
    st.booleans(),
)
def test_every_way_of_saving_gives_the_clean_table(tmp_path_factory, gap, end, encoding, ids, title, quoted):
    rows = [[*ids, *ROWS[0][2:]], *(row[2 - len(ids) :] for row in ROWS[1:]), [""] * (3 + len(ids))]
    text = end.join(gap.join(f'"{cell}"' if quoted and cell else cell for cell in row) for row in rows)
    text = text.replace(".", ",") if gap == ";" else text
    pd.testing.assert_frame_equal(read(tmp_path_factory.mktemp("table"), title + text, encoding), CLEAN)


def test_no_header_and_ids_that_repeat_between_families(tmp_path):
    table = read(tmp_path, "a 1 5 -9\nb 1 NA 2\n")
    assert table.index.tolist() == [("a", "1"), ("b", "1")] and list(table) == ["PHENO1", "PHENO2"]
    np.testing.assert_array_equal(table, [[5, np.nan], [np.nan, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header that names a column of sample ids"),
        ("age,height\n30,1.75\n", "no header that names a column of sample ids"),
        ("IID age height\na 30 1.75\nb 1.8\n", "Line 3 .* has 2 fields"),
        ("IID\tage\theight\na\t30\t1.75\nb 31\t1.8\nc\t32\n", "Line 3 .* has 2 fields"),
        ("IID,age\na,30,1\nb,31,2\n", "Line 2 .* has 3 fields"),
        ("IID,age\na,30\n\nb,31,2\n", "Line 4 .* has 3 fields"),
        ("IID;income\na;1,234\n", "decimals or thousands"),
        ("IID,age\na,30\na,31\n", "several rows for the sample 'a'"),
        ("IID,age\na,30\n,31\n", "no sample id"),
        ("IID,age,age\na,30,31\n", "a name of its own"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.thorough
def test_a_study_in_three_lines(tmp_path):
    generator = np.random.default_rng(0)
    calls, sex = generator.binomial(2, 0.4, (300, 30)), generator.choice(["F", "M"], 300)
    height = calls[:, 4] + 2 * (sex == "M") + generator.normal(0, 0.3, 300)
    people = pd.DataFrame(
        {"FID": "0", "IID": [f"s{row}" for row in range(300)], "sex": sex, "height": height}
    )
    people[5:].sample(frac=1, random_state=0).drop(columns="sex").to_csv(
        tmp_path / "traits.txt", sep=" ", index=False
    )
    people[::-1].drop(columns="height").to_csv(tmp_path / "covariates.txt", sep="\t", index=False)
    study, covariates = (
        sj.read_plink(write_plink(tmp_path / "a", calls)),
        sj.read_phenotypes(tmp_path / "covariates.txt"),
    )

    G = study[:200].with_components(2).with_covariates(covariates)
    model = sj.VariationalGarrote().fit(G, sj.read_phenotypes(tmp_path / "traits.txt")["height"])
    assert model.n_samples_ == 195 and set(model.summary().index) == {"rs4", "sex=M", "PC1", "PC2"}
    assert np.std(model.predict(study[200:].with_covariates(covariates)) - height[200:]) < 0.35


def test_a_file_has_one_decimal_mark(tmp_path):
    table = read(tmp_path, "IID;a;b;c\np;3.250;21,5;20,125\nq;950;22,25;24\n")
    np.testing.assert_array_equal(table, [[3250, 21.5, 20.125], [950, 22.25, 24]])


def test_row_numbers_as_r_and_pandas_save_them(tmp_path):
    table = read(tmp_path, '"","IID","a"\n"1","p",1.5\n"2","q",2.5\n')
    assert table.to_dict() == {"a": {"p": 1.5, "q": 2.5}}


def test_numbers_as_a_spreadsheet_formats_them(tmp_path):
    table = read(tmp_path, "IID;a;b\np;1 250,5;1,250.5\nq;(3);3-\n")
    np.testing.assert_array_equal(table, [[1250.5, 1250.5], [-3, -3]])


@given(st.text("äöüßéñøÅ€’Œ", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-16", "cp1252"]))
def test_any_letters_are_decoded_however_few(tmp_path_factory, name, encoding):
    minus = "-" if encoding == "cp1252" else "−"
    table = read(tmp_path_factory.mktemp("table"), f"IID\ty\na{name}a\t{minus}0.75\nb\t1\n", encoding)
    assert table["y"].to_dict() == {f"a{name}a": -0.75, "b": 1}


def test_a_minus_sign_may_be_the_only_letter_that_is_not_ascii(tmp_path):
    assert read(tmp_path, "FID IID y\n1 1 −0.75\n2 2 1.5\n")["y"].tolist() == [-0.75, 1.5]


def test_plinks_missing_level_codes_and_rows_that_end_early(tmp_path):
    rows = [
        "IID\tsmokes\tcity\tzip",
        "a\tNONE\tNew York\t02139",
        "b\tnone\tSan José",
        "c\tdaily\t\t10001\t\t",
    ]
    assert read(tmp_path, "\n".join(rows)).fillna("?").to_numpy().tolist() == [
        ["?", "New York", "02139"],
        ["none", "San José", "?"],
        ["daily", "?", "10001"],
    ]
