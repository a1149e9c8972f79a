"""The manual's examples run, and its links lead somewhere. Those of released manuals still run too."""

import re
from pathlib import Path

import pytest
import typer

from streamrobust_connectors import StreamError
from tests import manual

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
RELEASED = {
    f"{path.stem}-{name}": text
    for path in ROOT.glob("tests/saved/manuals/*.txt")
    for name, _, text in (part.partition("\n") for part in path.read_text("utf-8").split("\n@@ ")[1:])
}
OF_SCRIPTS = {"--help", "--data", "--only"}  # flags that no command lists
EXAMPLES = {page.name: text for page, text in PAGES.items()} | RELEASED


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python_pages():
    """Name the pages with Python, but only one of those whose code is the same."""
    scripts = {tuple(manual.blocks(text, "python")): name for name, text in reversed(EXAMPLES.items())}
    return sorted(name for script, name in scripts.items() if script)


@pytest.mark.parametrize("page", python_pages())
def test_the_python_runs(page):
    manual.run_python(EXAMPLES[page])


@pytest.mark.parametrize("page", [name for name, text in EXAMPLES.items() if any(manual.command_lines(text))])
def test_the_commands_run(page, capfd):
    ran = manual.run_shell(EXAMPLES[page])
    assert not ran or "Rows: " in capfd.readouterr().err


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_flags_in_the_text_exist(page):
    assert set(re.findall(r"`(--[a-z][a-z-]*)", EXAMPLES[page])) - OF_SCRIPTS <= manual.flags()


@pytest.mark.parametrize(
    ("block", "error", "cause"),
    [
        ("sh\nstreamrobust monitor kafka://localhost:9092/a --emit nothing", typer.BadParameter, "nothing"),
        ("sh\nstreamrobust predict a.csv --model never.model", StreamError, "never.model"),
        ("toml\nkeyy = 'pump'", typer.BadParameter, "keyy"),
    ],
)
def test_a_wrong_example_is_caught(block, error, cause):
    with pytest.raises(error, match=cause):
        manual.run_shell(f"```{block}\n```")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
