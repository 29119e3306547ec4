"""Pickles name a class by its module. These modules have moved since a release."""

import importlib
import sys

MOVED = {"sparsejax.core.genotypes": "sparsejax.genetics.genotypes"}


def answer_to_old_names() -> None:
    sys.modules.update({old: importlib.import_module(new) for old, new in MOVED.items()})
