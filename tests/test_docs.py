"""Every example in a docstring, the README and docs/ runs, and every link there leads somewhere."""

import doctest
import importlib
import pkgutil
import re
import textwrap
from pathlib import Path

import pytest
from catalogue import every_loss

import fusedloss as fl

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("docs/recipes/*.md")])
MODULES = [
    "fusedloss",
    *(
        module.name
        for module in pkgutil.walk_packages(fl.__path__, "fusedloss.")
        # Importing a kernel for an instruction set that this CPU lacks could crash.
        if not module.name.endswith("__main__") and "._kernels." not in module.name
    ),
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def links(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    return [(page.parent / to).resolve() for to in re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", text)]


def snippets(page):
    """The page's Python blocks as one script, each line where it is on the page."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in re.finditer(r"^ *```python\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n"))
        script += textwrap.dedent(block[1])
    return script


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        pytest.skip("needs torch")
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(module, optionflags=doctest.ELLIPSIS, verbose=False).failed == 0


@every_loss()
def test_every_loss_has_an_example(case):
    assert ">>>" in type(case.loss()).__doc__ + getattr(fl, case.name).__doc__


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=name_of)
def test_page_examples(page, tmp_path, monkeypatch):
    """In this process, since importing the other libraries takes longer than any page."""
    script = snippets(page)
    if re.search(r"^\s*(import|from) .*\btorch\b", script, re.MULTILINE):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(compile(script, page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_within_the_repository(page):
    assert [link for link in links(page) if not link.exists()] == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - set(links(readme)) == {readme}


def test_the_api_reference_has_every_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/site/api/*.rst"))
    listed = set(re.findall(r":: fusedloss\.(\S+)", pages))
    for module in re.findall(r"automodule:: (\S+)", pages):
        if ".integrations." not in module:
            listed |= set(vars(importlib.import_module(module)))
    assert set(fl.__all__) - listed == {"reference"}  # which is meant to be read as source
