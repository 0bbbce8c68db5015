"""The manual's links lead somewhere, and the options that it shows exist."""

import re
from pathlib import Path

import pytest

from replaytrace.cli.main import VERBS, parser_for

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_options(page: Path) -> None:
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    for verb, rest in re.findall(r"replaytrace (\w+) ([^`#|\n]*)", page.read_text()):
        if verb in VERBS:
            own = re.split(r"\b(?:python|pytest|uvicorn)\b|['\"]", rest)[0]
            known = parser_for(verb)._option_string_actions
            assert [flag for flag in re.findall(r"(?<!\S)--[a-z-]+", own) if flag not in known] == [], rest
