"""MkDocs hooks: the site's pages, which keep the repository's paths so that links work in both."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import fusedloss as fl
from fusedloss.losses.base import BY_NAME

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ("*.md", "docs/*.*", "docs/recipes/*", "benchmarks/results/*", "examples/*.py")
MODULES = {
    "evaluation": "fusedloss.evaluation",
    "linear": "fusedloss.linear",
    "probability": "fusedloss.probability",
    "torch": "fusedloss.integrations.torch",
    "lightgbm": "fusedloss.integrations.lightgbm",
    "xgboost": "fusedloss.integrations.xgboost",
    "sklearn": "fusedloss.integrations.sklearn",
}
DOCSTRING_ALONE = "options: {show_root_heading: false, show_root_toc_entry: false, members: false}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for pattern in PUBLISHED:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    for name, blocks in api_pages().items():
        files.append(File.generated(config, f"api/{name}.md", content="\n\n".join(blocks)))
    return files


def api_pages() -> dict[str, list[str]]:
    """Made from the exported names, so that a new one needs no line here."""
    pages = {"losses": list(losses()), "functions": list(functions())}
    for name, module in MODULES.items():
        pages[name] = [f"# {module}", f"::: {module}\n    options: {{show_root_heading: false}}"]
    return pages


def losses() -> Iterator[str]:
    """A loss's signatures are made on import, so mkdocstrings cannot read them in the source."""
    yield from ("# Losses", "::: fusedloss.Loss", "::: fusedloss.custom")
    for name, loss in sorted(BY_NAME.items()):
        yield f"## {loss.__name__}"
        yield f"```python\n{signature(loss)}\n{signature(getattr(fl, name))}\n```"
        yield f"::: fusedloss.{loss.__name__}\n    {DOCSTRING_ALONE}"


def functions() -> Iterator[str]:
    yield "# Other functions"
    for name in fl.__all__:
        if getattr(getattr(fl, name), "__module__", "").startswith("fusedloss._"):
            yield f"::: fusedloss.{name}"
    yield "::: fusedloss._softmax.SoftmaxStats"


def signature(function: Callable[..., object]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{function.__name__}{bare}"
