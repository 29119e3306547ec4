"""Every estimator's plain call on problems that are drawn afresh from a seed.

`--seeds FIRST COUNT` chooses the problems, and a part such as random:SuSiE one estimator.
"""

import collections
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Settings, table
from benchmarks.random.entrants import ENTRANTS, Verdict, judge
from benchmarks.random.problems import Problem, draw
from benchmarks.random.yardsticks import yardsticks

HEADER = [
    "estimator",
    "problems",
    "clear effects missed",
    "found with t from 4 to 6",
    "false, of those above 0.9",
    "in the worst kind",
    "error: geometric mean",
    "within 1.15",
    "worst",
    "failed",
    "seconds: median; most",
    "worst seeds",
]
FEWEST_SURE = 20  # In a kind, for its share of false ones to mean anything.


def run(settings: Settings) -> None:
    verdicts = trial(settings.parts(ENTRANTS), (draw(seed, settings.data) for seed in settings.seeds))
    report(verdicts, settings.data)


def trial(names: list[str], problems: Iterable[Problem]) -> dict[str, list[Verdict]]:
    verdicts: dict[str, list[Verdict]] = {name: [] for name in names}
    for problem in problems:
        if taking := [name for name in names if ENTRANTS[name].takes(problem)]:
            errors = yardsticks(problem)
            for name in taking:
                verdicts[name].append(judge(ENTRANTS[name], problem, errors))
    return verdicts


def report(verdicts: dict[str, list[Verdict]], data: Path | None) -> None:
    rows = [[name, *_summary(own)] for name, own in verdicts.items() if own]
    table("The plain call on random problems", HEADER, rows)
    print()
    for seed in sorted({seed for own in verdicts.values() for seed in _worst_seeds(own)}):
        print(f"- {seed}: {draw(seed, data).description}")
    for name, own in verdicts.items():
        for verdict in filter(lambda verdict: verdict.failure, own):
            print(f"- {name} failed on {verdict.seed}: {verdict.failure}")


def false_shares(verdicts: list[Verdict]) -> dict[str, float]:
    """For each kind of column and of noise, the share of the sure features that have no effect."""
    sure, false = collections.Counter[str](), collections.Counter[str]()
    for verdict in verdicts:
        sure.update(dict.fromkeys(verdict.kinds, verdict.sure))
        false.update(dict.fromkeys(verdict.kinds, verdict.false))
    return {kind: false[kind] / count for kind, count in sure.items() if count >= FEWEST_SURE}


def _summary(verdicts: list[Verdict]) -> list[Any]:
    def share(part: str, whole: str) -> str:
        counts = [sum(getattr(verdict, field) for verdict in verdicts) for field in (part, whole)]
        return f"{counts[0]} of {counts[1]}" if counts[1] else ""

    errors = np.array([verdict.error for verdict in verdicts if not np.isnan(verdict.error)])
    of_errors: list[Any] = ["", "", ""]
    if len(errors):
        of_errors = [
            f"{np.exp(np.log(errors).mean()):.2f}",
            f"{np.mean(errors <= 1.15):.0%}",
            float(errors.max()),
        ]
    by_kind, seconds = false_shares(verdicts), [verdict.seconds for verdict in verdicts]
    worst_kind = max(by_kind, key=by_kind.__getitem__, default=None)
    refused = sum(verdict.refused for verdict in verdicts)
    return [
        len(verdicts),
        share("missed", "clear"),
        share("found", "faint"),
        share("false", "sure"),
        f"{by_kind[worst_kind]:.0%}, {worst_kind}" if worst_kind and by_kind[worst_kind] else "",
        *of_errors,
        f"{sum(bool(verdict.failure) for verdict in verdicts)}" + f"; {refused} refused" * bool(refused),
        f"{np.median(seconds):.2g}; {max(seconds):.0f}",
        ", ".join(map(str, _worst_seeds(verdicts))),
    ]


def _worst_seeds(verdicts: list[Verdict]) -> list[int]:
    """Those with the largest error, the most effects missed and the most false ones, where any is amiss."""
    seeds = set()
    for field, bar in (("error", 1.15), ("missed", 0), ("false", 0)):
        amiss = [(getattr(each, field), each.seed) for each in verdicts if getattr(each, field) > bar]
        seeds |= {max(amiss)[1]} if amiss else set()
    return sorted(seeds)
