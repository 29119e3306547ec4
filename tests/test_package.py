"""The package as a whole: its layers, its import, its demo, and the examples in its docs."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsejax as sj
from sparsejax import demo
from tests.support import quick

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
LAYERS = [
    "data",
    "core",
    "losses",
    "penalties",
    "kernels",
    "engines",
    "genetics",
    "solvers",
    "tuning",
    "inference",
    "estimators",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    source = "".join(file.read_text() for file in (ROOT / "sparsejax" / layer).rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) sparsejax\.(\w+)", source, re.MULTILINE))
    assert imported
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_no_files_import_each_other_in_a_circle():
    imports = {}
    for file in (ROOT / "sparsejax").rglob("*.py"):
        statements = [
            node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)
        ]
        names = {
            name
            for node in statements
            for alias in node.names
            for name in (node.module, f"{node.module}.{alias.name}")
        }
        imports[".".join(file.relative_to(ROOT).with_suffix("").parts)] = names
    order = list(graphlib.TopologicalSorter(imports).static_order())  # It raises on a circle.
    assert order.index("sparsejax.core.plan") < order.index("sparsejax.estimators.lasso")


def test_one_module_asks_what_the_device_is():
    files = list((ROOT / "sparsejax").rglob("*.py"))
    asking = [file.name for file in files if re.search(r"\.platform\b|default_backend", file.read_text())]
    assert asking == ["hardware.py"]


def test_importing_loads_no_scikit_learn_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import sparsejax
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_every_public_name_is_documented():
    manual = (ROOT / "docs/api.md").read_text()
    assert [name for name in sj.__all__ if not getattr(sj, name).__doc__ or f"`sj.{name}" not in manual] == []


@pytest.mark.thorough
def test_demo(optimized, capsys):
    demo.main()
    output = capsys.readouterr().out
    assert "device:" in output
    assert "bmi" in output
    assert "Found 10 of the 10 effects" in output


@pytest.mark.parametrize("page", quick(PAGES, "README.md", "docs/predict.md", "docs/features.md"))
def test_examples_run(page):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), {})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / page).read_text())
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []


def test_simulators():
    X, y, coef = sj.datasets.make_regression(
        20000, 4, effects=[2, 0, 0, -1], correlation=0.5, noise=3, seed=1
    )
    np.testing.assert_allclose(np.cov(X.T)[0], [1, 0.5, 0.25, 0.125], atol=0.03)
    np.testing.assert_allclose(np.std(y - X @ coef), 3, rtol=0.02)
    X, again = (sj.datasets.make_snps(5000, 200)[0] for _ in range(2))
    np.testing.assert_array_equal(X, again)
    assert 0.08 < X.mean(axis=0).min() / 2 < X.mean(axis=0).max() / 2 < 0.52
    assert 0.35 < np.mean(np.diag(np.corrcoef(X.T), 1) ** 2) < 0.5
    with pytest.raises(ValueError, match="effects is 5, but there are 3 features"):
        sj.datasets.make_snps(10, 3)
