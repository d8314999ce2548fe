"""Sphinx's settings, for `make docs`. The source is the repository, so its links work in both."""

from typing import Any

from sphinx.application import Sphinx

import fusedloss
from fusedloss.losses.base import BY_NAME

project = "fusedloss"
release = fusedloss.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]

root_doc = "README"
include_patterns = ["*.md", "docs/**", "benchmarks/results/*"]
exclude_patterns = [".*", "build"]  # not to be searched
myst_heading_anchors = 3

html_theme = "furo"
html_title = f"{project} {release}"
html_extra_path = ["index.html"]
html_show_copyright = False
html_copy_source = False

default_role = "code"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"

# Each caption's folder, and its pages in order.
SIDEBAR = {
    "Start": ("docs/", "install"),
    "Recipes": ("docs/recipes/", "language_model two_models booster pytorch own_loss large_data"),
    "Manual": (
        "docs/",
        "losses input evaluation cli linear linear_cross_entropy pytorch boosters sklearn migrating"
        " performance accuracy",
    ),
    "API reference": ("docs/site/api/", "losses functions evaluation linear integrations"),
    "Project": ("", "CHANGELOG docs/architecture CONTRIBUTING"),
}


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Keeps Sphinx's directives out of the Markdown."""
    if page == root_doc:
        for caption, (folder, pages) in SIDEBAR.items():
            entries = "\n".join(folder + name for name in pages.split())
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"
    elif page.startswith("benchmarks/"):  # reached by links alone
        title = "" if source[0].startswith("# ") else f"# {page}\n"
        source[0] = f"---\norphan: true\n---\n{title}{source[0]}"


def edit_docstring(app: Sphinx, kind: str, name: str, obj: Any, options: Any, lines: list[str]):
    if kind == "function" and obj.__name__ in BY_NAME and ".losses." in name:
        # A loss's function has its class's docstring, which stands on the same page.
        lines[:] = [f"The value of :class:`{BY_NAME[obj.__name__].__name__}`.", ""]
    lines[:] = [line.replace("|", r"\|") for line in lines]  # |r| is no substitution


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", edit_docstring)
