"""What the columns of each program's association results mean."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# Our name for each column, and the headings that mean it in any file. The preferred comes first.
HEADINGS = {
    "id": "id rsid rs_id snp markername rsids hm_rsid variant_id snpid snp_id markerid marker",
    "chromosome": "chrom chromosome chr",
    "position": "pos base_pair_location position bp genpos",
    "effect_allele": "effect_allele counted_allele ea tested_allele",
    "other_allele": "other_allele nea non_effect_allele oa",
    "z": "t_stat z_stat z zscore z_score",
    "chi_square": "",
    "beta": "beta b effect log_or logor log_odds",
    "odds_ratio": "or odds_ratio hazard_ratio",
    "standard_error": "se log(or)_se standard_error stderr sebeta beta_se",
    "p": "p p_value pval pvalue",
    "neg_log10_p": "log10p log10_p neg_log10_p neg_log_10_p_value mlogp mlog10p",
    "n": "obs_ct n n_samples n_total totalsamplesize sample_size samplesize",
    "n_effective": "neff n_eff",
    "half_n_effective": "neffdiv2 neff_half",
    "n_cases": "n_cases n_case ncase n_cas ncas nca",
    "n_controls": "n_controls n_control ncontrol n_con ncon nco n_ctrl",
    "frequency": "effect_allele_frequency eaf frequency a1_freq a1freq freq1 freq frq",
    "other_frequency": "",
    "test": "test",
}
ALLELE_PAIRS = ("a1 omitted", "a1 a2", "a1 a0", "a1 ax", "allele1 allele0", "allele1 allele2", "alt ref")
# These frequencies are of a named allele, whichever was tested.
FREQUENCY_OF = {
    **dict.fromkeys(("a1_freq", "a1freq", "freq1", "af1"), ("a1", "allele1")),
    "af_allele2": ("allele2",),
    "af_alt": ("alt",),
}
# Columns that give one quantity in different ways. Naming one way sets the others aside.
ALTERNATIVES = (
    (("z",), ("chi_square",), ("beta", "standard_error"), ("odds_ratio", "standard_error")),
    (("p",), ("neg_log10_p",)),
    (("n",), ("n_effective",), ("half_n_effective",), ("n_cases", "n_controls")),
    (("frequency",), ("other_frequency",)),
)


class Layout(NamedTuple):
    program: str
    marks: str  # The headings by which it is known.
    tested: str  # The heading of the allele that effects are for.
    headings: Mapping[str, str] = {}  # Those that only this program uses so.
    corrected: bool = False  # Whether its p-values are better than an effect over its error, and not from t.
    mitochondria: str | None = None  # Their number, where it is not PLINK's.


# The first that fits is taken. "#" stands for a count in a heading.
LAYOUTS = (
    Layout("GWAS Catalog", "base_pair_location effect_allele", "effect_allele", mitochondria="25"),
    Layout("PLINK 2", "a1 obs_ct", "a1"),
    Layout("PLINK 1.9 --linear, --logistic", "a1 nmiss", "a1", {"z": "stat", "n": "nmiss"}),
    Layout("PLINK 1.9 --assoc", "a1 f_a f_u", "a1", {"chi_square": "chisq", "frequency": "f_u"}),
    Layout("BOLT-LMM", "allele1 allele0 genpos bp", "allele1", {"p": "p_bolt_lmm_inf p_bolt_lmm p_linreg"}),
    Layout("regenie", "allele1 allele0 log10p", "allele1", {"chi_square": "chisq", "failure": "extra"}, True),
    Layout(
        "GEMMA",
        "allele1 allele0 rs ps",
        "allele1",
        {"id": "rs", "position": "ps", "frequency": "af", "p": "p_wald p_lrt p_score", "n": "n_obs"},
    ),
    Layout("SAIGE", "allele1 allele2 af_allele2", "allele2", {"frequency": "af_allele2"}, True),
    Layout("METAL, by standard error", "allele1 allele2 effect stderr", "allele1", {"neg_log10_p": "log(p)"}),
    Layout(
        "METAL, by sample size",
        "allele1 allele2 weight zscore",
        "allele1",
        {"n": "weight", "neg_log10_p": "log(p)"},
    ),
    Layout(
        "GIANT 2014", "allele1 freq_allele1_hapmapceu", "allele1", {"frequency": "freq_allele1_hapmapceu"}
    ),
    Layout("GIANT 2015", "a1 freq1_hapmap", "a1", {"frequency": "freq1_hapmap"}),
    Layout(
        "GIANT 2018",
        "tested_allele",
        "tested_allele",
        {"frequency": "freq_tested_allele_in_hrs freq_tested_allele"},
    ),
    Layout("FinnGen, PheWeb", "ref alt sebeta", "alt", {"frequency": "af_alt af", "n": "num_samples"}, True),
    Layout(
        "GWAS-VCF",
        "ref alt format",
        "alt",
        {"z": "ez", "beta": "es", "neg_log10_p": "lp", "n": "ss", "frequency": "af"},
    ),
    Layout("GCTA fastGWA-GLMM", "a1 af1 p_nospa", "a1", {"frequency": "af1"}, True),
    Layout("GCTA fastGWA", "a1 af1", "a1", {"frequency": "af1"}),
    Layout("GCTA .ma, .mlma", "a1 a2 freq b", "a1"),
    Layout("LDpred2", "a1 a0", "a1"),
    Layout("LDAK", "a1 predictor", "a1", {"id": "predictor"}),
    Layout("PGC daner", "a1 frq_a_# frq_u_#", "a1", {"frequency": "frq_u_#"}),
    Layout("PGC", "fcas fcon", "a1", {"frequency": "fcon"}),
    # MungeSumstats also writes these, and means A2. Only the frequencies can tell it from the others.
    Layout("LDSC and others", "a1", "a1"),
    Layout("others", "allele1 allele0", "allele1"),
    Layout("others", "", "allele1"),
)
KNOWN = {
    heading
    for words in (*HEADINGS.values(), *ALLELE_PAIRS, *(x for row in LAYOUTS for x in row.headings.values()))
    for heading in words.split()
}


class Columns(NamedTuple):
    layout: Layout
    names: dict[str, Any]  # The file's heading for each of our names that it has.
    samples: float  # The size of the study if the headings give it, or NaN.


def plain(name: Any) -> str:
    """A heading as the tables above spell it.

    >>> plain("#CHROM"), plain("P-value"), plain("FRQ_U_40578")
    ('chrom', 'p_value', 'frq_u_#')
    """
    heading = re.sub(r"[-. ]", "_", str(name).strip().strip('"').lstrip("#").lower())
    return re.sub(r"^(frq_[au]_)\d+$", r"\1#", heading)


def find_columns(headings: list[Any], columns: Mapping[str, Any]) -> Columns:
    """What the user names comes first, then the headings that mean one thing anywhere, then the layout's."""
    given = {plain(name): name for name in reversed(headings)}
    layout = next(layout for layout in LAYOUTS if given.keys() >= set(layout.marks.split()))
    named = {_our_name(key): _their_name(name, headings, given) for key, name in columns.items()}
    free = {heading: name for heading, name in given.items() if name not in named.values()}
    # Programs differ in whether they test Allele1 or Allele2.
    tested = "" if not layout.marks and "allele2" in given else layout.tested
    special = {"effect_allele": tested, **layout.headings}
    names = {
        key: _first(f"{HEADINGS.get(key, '')} {special.get(key, '')}".split(), free)
        for key in HEADINGS | special
    }
    for ways in ALTERNATIVES:
        kept = {key for way in ways if any(named.get(key) for key in way) for key in way}
        if kept & {"z", "chi_square"}:  # An effect gives or checks their sign.
            kept |= {"beta", "odds_ratio"}
        names |= {key: None for way in ways for key in way if kept and key not in kept}
    if "frequency" not in named:
        names["frequency_allele"] = _first(FREQUENCY_OF.get(plain(names["frequency"]), ()), given)
    names = {key: name for key, name in (names | named).items() if name is not None}
    if "other_allele" not in names | named:
        pair = next((pair.split() for pair in ALLELE_PAIRS if given.keys() >= set(pair.split())), [])
        if not pair and {"effect_allele", "other_allele"} <= given.keys():  # The user has exchanged them.
            pair = ["effect_allele", "other_allele"]
        if pair:
            names |= {"first_allele": given[pair[0]], "second_allele": given[pair[1]]}
        elif (other := _first(("omitted", "allele0", "a2", "a0", "ax", "nea"), free)) is not None:
            names["other_allele"] = other
    _check_enough(names, headings)
    counts = [str(given[key]).rpartition("_")[2] for key in ("frq_a_#", "frq_u_#") if key in given]
    return Columns(layout, names, sum(map(float, counts)) if len(counts) == 2 else float("nan"))


def _first(headings: Iterable[str], given: dict[str, Any]) -> Any:
    return next((given[heading] for heading in headings if heading in given), None)


def _our_name(key: str) -> str:
    for name, headings in HEADINGS.items():
        if plain(key) in (name, *headings.split()):
            return name
    raise ValueError(
        f"columns has the key {key!r}. Its keys are our names, and its values the file's: {list(HEADINGS)}."
    )


def _their_name(name: Any, headings: list[Any], given: dict[str, Any]) -> Any:
    if name is None or name in headings:
        return name
    if plain(name) not in given:
        raise ValueError(f"columns names {name!r}, which is not among {headings}. Correct its spelling.")
    return given[plain(name)]


def _check_enough(names: dict[str, Any], headings: list[Any]) -> None:
    if "effect_allele" not in names:
        raise ValueError(
            f"The columns {headings} do not say which allele was tested: programs differ in whether that is "
            "ALT or REF, and Allele1 or Allele2. Look it up, and pass columns={'effect_allele': ...}."
        )
    if "id" not in names and not {"chromosome", "position"} <= names.keys():
        raise ValueError(
            f"The columns {headings} name no variants. Pass columns= with id, or chromosome and position."
        )
