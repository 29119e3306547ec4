"""The entries that estimators share in `help`. A class's own docstring says only what is particular to it."""

import inspect
import re
import textwrap

SHARED = """
Args:
    alpha: the strength of the penalty: a number, or one for each target. None chooses it by `select`.
    alphas: the penalties to choose among, or how many to try. None goes from strong to weak for as long as
        the held-out loss falls.
    gamma: the prior log-odds that a feature belongs; more negative is sparser. None chooses it by `select`.
    gammas: the values of `gamma` to choose among. None goes from sparse to dense until the held-out loss
        turns.
    gamma_offset: (D,) prior knowledge, added to each feature's prior log-odds. -1000 excludes a feature.
    l1_ratio: the elastic net's mix, from 0 (ridge) to 1 (lasso), or a list to choose among by `select`.
    relax: whether to blend each solution with the unpenalised fit on its features. The blend is chosen
        along with `alpha`; if `alpha` is given, the result is that fit alone.
    standardize: whether the penalty is on the effect of one standard deviation of each column. The result
        is in your units either way. None is on, unless `alpha` or `alphas` is given.
    penalty: "l1" for the lasso; "mcp" or "scad", which shrink large effects less; or a `ConcavePenalty`.
    concavity: for "mcp" and "scad", as in `lasso_path`. None is 3 and 3.7.
    penalty_factor: (D,) what each feature's penalty is multiplied by. 0 leaves it unpenalised, and inf
        excludes it.
    feature_groups: (D,) each column's group, as any labels. A group is selected or left out as a whole.
    l1_share: with groups, the share of the penalty that is on single features, from 0 to 1.
    positive: whether coefficients must be at least 0. Kept columns are exempt.
    lower: the least that a coefficient may be: a number or (D,), at most 0. Kept columns are exempt.
    upper: the most that a coefficient may be: a number or (D,), at least 0.
    solver: "cd" for coordinate descent, "proximal" for matrix products only, or "auto". The answer is the
        same.
    polygenic: whether every feature also has a small effect, of a size that is learnt. With "auto" the data
        decide. `coef_` then holds both parts, and `support_` the large effects.
    noise_variance: the variance of the noise, if it is known. None learns it.
    prior_variance: that of an effect of one standard deviation, in the units of y squared. None learns it.
    select: how to choose: "cv" for the lowest held-out loss, "cv_1se" for the sparsest model within one
        standard error of that, or the criterion "aic", "bic", "ebic" or "mdl".
    cv: a number of shuffled folds, a scikit-learn splitter, a list of (train, test) rows, or one such pair.
    scoring: a scikit-learn scorer or its name, such as "r2", to judge the folds by. None uses the loss.
    random_state: seeds the folds, or the chains of a sampler.
    chains: how many chains the sampler runs. Chains that disagree give a `ConvergenceWarning`.
    draws: for each chain, after warm-up.
    keep: names or positions of columns that are always in the model, and never penalised.
    fit_intercept: whether to fit an intercept.
    weights: how `sample_weight` is read. With "counts", 2 is the row twice. "relative" weights, such as a
        survey's or precisions, are scaled to count the rows. "auto" takes for counts only whole numbers that
        average at most 5, a table of counts, and under a likelihood the trials of a proportion.
    class_weight: "balanced", or a dictionary from classes to what their rows' weights are multiplied by. The
        weights keep their sum, and the probabilities are those of the reweighted classes.
    max_size: the most features that may be selected, besides those kept.
    init: the `path_` of an earlier fit of the same shapes, to start from.
    tol: how near to a solution a fit must be. The method's page in the manual says what it measures.
    max_steps: a fit that needs more steps stops, with a `ConvergenceWarning`.
    dtype: "float32" or "float64". None uses float32, unless the data need more digits.
    progress: whether a long fit shows a progress bar.

Attributes:
    coef_: (D,) the coefficients, in your units; (T, D) for T targets.
    intercept_: a number, or one for each target.
    support_: a mask of the selected and the kept features.
    inclusion_: the probability of an effect at each feature.
    classes_: the labels, in the order of the columns of `predict_proba`.
    alpha_: the penalty that was used.
    l1_ratio_: the mix that was used. `path_` and `scores_` are its own.
    gamma_: the prior log-odds that was used.
    standardize_: whether the columns were standardised.
    relaxation_: the share of the unpenalised fit in `coef_` and `path_`, from 0 to 1.
    background_share_: the share of y's variance in small effects beside those that were found, or 0.
    select_: the rule that chose the model.
    scores_: the score of each point of `path_`, lower being better, or None if nothing was chosen.
    scores_se_: the standard errors of those scores.
    path_: every fit that was made on all rows: the result of the path function, in NumPy arrays.
    n_iter_: how many steps or draws the chosen fit took, if the method counts them.
    n_samples_: how many rows were used.
    weights_: how `sample_weight` was read: "counts" or "relative".
    n_features_in_: how many columns X had.
    feature_names_in_: their names, if they had any.
"""
# An attribute goes only to the estimators that have this option or method.
GOES_WITH = {
    "coef_": "predict",
    "intercept_": "predict",
    "n_samples_": "predict",
    "inclusion_": "credible_sets",
    "classes_": "predict_proba",
    "alpha_": "alpha",
    "l1_ratio_": "l1_ratio",
    "gamma_": "gamma",
    "standardize_": "standardize",
    "relaxation_": "relax",
    "background_share_": "polygenic",
    "select_": "select",
    "scores_": "select",
    "scores_se_": "select",
    "path_": "keep",
    "n_iter_": "keep",
}
SECTION = re.compile(r"^(Args|Attributes):\n((?: {4}.*\n?)+)\n*", re.MULTILINE)
ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def explained(cls: type) -> str:
    """The class's docstring, with an entry for every argument and attribute."""
    own = "\n".join(
        inspect.cleandoc(vars(base).get("_own_doc") or "") + "\n" for base in reversed(cls.__mro__)
    )
    texts, arguments = _entries("Args", SHARED + own), {}
    for name, parameter in inspect.signature(cls).parameters.items():
        default = "" if parameter.default is parameter.empty else f" Default: {parameter.default!r}."
        arguments[name] = texts.get(name, "") + default
    shared = _entries("Attributes", SHARED).items()
    attributes = {name: text for name, text in shared if hasattr(cls, GOES_WITH.get(name, "fit"))}
    sections = _section("Args", arguments) + _section("Attributes", attributes | _entries("Attributes", own))
    prose, prompt, example = SECTION.sub("", inspect.cleandoc(cls.__doc__ or "")).partition(">>> ")
    return f"{prose.rstrip()}\n\n{sections}{prompt}{example}"


def _entries(title: str, docstrings: str) -> dict[str, str]:
    """Later ones replace earlier ones."""
    body = "".join(body for found, body in SECTION.findall(docstrings) if found == title)
    return {name: " ".join(text.split()) for name, text in ENTRY.findall(body)}


def _section(title: str, entries: dict[str, str]) -> str:
    wrapper = textwrap.TextWrapper(100, " " * 4, " " * 8, break_on_hyphens=False)
    lines = (f"{wrapper.fill(f'{name}: {text}')}\n" for name, text in entries.items())
    return f"{title}:\n{''.join(lines)}\n"
