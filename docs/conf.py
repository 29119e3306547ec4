"""Sphinx builds the site from the repository's root, so that the pages' links also work as plain Markdown."""

import re

project = "sparsejax"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "index"
include_patterns = ["index.md", "README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build"]
html_theme, html_title = "furo", project
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
nb_execution_mode = "off"  # The tests run the notebooks.
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_ivar = True
strip_signature_backslash = True  # Or coef_ would lose its underscore.
html_show_copyright = False


def setup(app):
    app.connect("autodoc-process-docstring", _escape, priority=100)


def _escape(app, kind, name, thing, options, lines):
    """In an equation, reStructuredText would take |β| for a substitution and coef_ for a link."""
    lines[:] = [
        line if ">>>" in line else re.sub(r"`[^`]*`|(\||(?<=\w)_(?![\w:]))", _escaped, line) for line in lines
    ]


def _escaped(match):
    return "\\" + match[1] if match[1] else match[0]
