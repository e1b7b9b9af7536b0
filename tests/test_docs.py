"""The docs lead where they say, and the picture of the architecture matches the folders."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page for glob in ("*.md", "[!.]*/README.md", "docs/*.md") for page in ROOT.glob(glob)
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), (name, anchor)
    folders = "benchmarks|cli|examples|harness|service|tests|web|worker"
    paths = re.findall(rf"`(?:python )?((?:{folders})/[\w/.]+)", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text()))
    assert {str(page.relative_to(ROOT)) for page in PAGES} - linked == {"README.md"}


def test_the_pages_that_the_source_names_exist():
    folders = ("benchmarks", "cli", "examples", "harness", "kernels", "service", "web", "worker")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")] + [*ROOT.iterdir()]
    suffixes = (".py", ".html", ".toml", ".yml", ".sbatch")
    texts = [file.read_text() for file in files if file.suffix in suffixes]
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).is_file()] == []


def test_the_picture_has_every_folder_and_no_other():
    picture = (ROOT / "docs/architecture.md").read_text().split("```")[1]
    packages = [file.parent for file in ROOT.glob("[!.]*/ulpwatch*/__init__.py")]
    folders = [file.parent for package in packages for file in package.glob("*/**/__init__.py")]
    drawn = sorted(re.findall(r"(\w+)/(?!\w)", picture))
    assert drawn == sorted(f.name for f in folders if "demo/package" not in f.as_posix())
    assert set(re.findall(r"\w+/ulpwatch\w*", picture)) == {
        str(package.relative_to(ROOT)) for package in packages
    }
