"""The documentation's code prints the documented output, and its links and names exist."""

import importlib
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pytest

from kmeans import Options

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
# A Python block, optionally followed by a text block with its expected output.
CODE_BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M)
MODULES = ["kmeans", "kmeans.distances", "kmeans.centroids", "kmeans.plot", "kmeans.sklearn"]

parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(ROOT))
)


def read_page(page):
    return (ROOT / page).read_text("utf-8")


@parametrize_pages
def test_code_blocks_print_the_documented_output(page, tmp_path, monkeypatch, capsys):
    text = read_page(page)
    if "import torch" in text:
        pytest.importorskip("torch")
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    for block in CODE_BLOCK.finditer(text):
        code, expected_output = block.groups("")
        padding = "\n" * text.count("\n", 0, block.start(1))  # Aligns traceback line numbers.
        exec(compile(padding + code, str(page), "exec"), vars(script))
        assert capsys.readouterr().out == expected_output, code
    plt.close("all")


@parametrize_pages
def test_relative_links_and_anchors_resolve(page):
    prose = re.sub(r"```.*?```|`.*?`", "", read_page(page), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]


def test_readme_lists_every_page():
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in read_page("README.md")


def test_api_reference_lists_every_option():
    for keyword in Options.__annotations__:
        assert f"| `{keyword}` |" in read_page("docs/api.md")


@pytest.mark.parametrize("module", MODULES)
def test_public_names_have_docstrings_and_reference_entries(module):
    module = importlib.import_module(module)
    reference = read_page("docs/api.md")
    for name in module.__all__:
        value = getattr(module, name)
        assert re.search(rf"[`.]{name}\b", reference), name
        assert value.__doc__ or name == "Vector", name  # A type alias has no docstring.
        for member, attribute in inspect.getmembers_static(value) if inspect.isclass(value) else ():
            is_package_function = inspect.isfunction(attribute) and attribute.__module__.startswith(
                "kmeans"
            )
            if not member.startswith("_") and (
                is_package_function or isinstance(attribute, property)
            ):
                assert attribute.__doc__, f"{name}.{member}"
