"""A small study, whose statistics and linkage each version stores."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import sparsejax as sj

FOLDER = Path(__file__).parent


def study():
    """Its results, a panel, and the causes."""
    calls, y, coef = sj.datasets.make_snps(2100, 60, effects=2, linkage=0.7)
    variants = {"id": [f"rs{j}" for j in range(60)], "chromosome": 1 + np.arange(60) // 30}
    variants = pd.DataFrame(variants).assign(position=1 + np.arange(60), counted_allele="A", other_allele="G")
    r = np.corrcoef(calls[:2000].T, (y + 4 * np.sin(np.arange(2100)))[:2000])[-1, :-1]
    return (
        variants.assign(z=r * np.sqrt(1998 / (1 - r**2)), n=2000),
        sj.Genotypes(calls[2000:], variants),
        coef != 0,
    )


def write_genome():
    results, panel, _ = study()
    statistics = sj.read_summary_statistics(results, panel)
    model = sj.AdaptiveShrinkage().fit(statistics)
    with (FOLDER / f"{sj.__version__}.pickle").open("xb") as file:
        pickle.dump((statistics, sj.Lasso(0.1).fit(statistics).coef_, model, model.predict(panel)), file)
