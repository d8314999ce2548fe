"""Every example in a docstring, the README and docs/ runs."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from catalogue import every_loss

import fusedloss as fl

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
MODULES = [
    "fusedloss",
    *(
        module.name
        for module in pkgutil.walk_packages(fl.__path__, "fusedloss.")
        # Importing a kernel for an instruction set that this CPU lacks could crash.
        if not module.name.endswith("__main__") and "._kernels." not in module.name
    ),
]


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


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_page_examples(page, tmp_path):
    """A process a page, so that one example's threads and settings cannot reach another's."""
    script = snippets(page)
    if re.search(r"^\s*(import|from) .*\btorch\b", script, re.MULTILINE):
        pytest.importorskip("torch")
    path = tmp_path / f"{page.stem}_page.py"
    path.write_text(script, encoding="utf-8")
    run = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_repository(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
