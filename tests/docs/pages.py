"""The manual's pages, with their code blocks, links and anchors."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import mistune

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    language: str
    code: str
    line: int


class Page:
    def __init__(self, path):
        self.path = ROOT / path
        self.text = self.path.read_text(encoding="utf-8")
        self._tokens = list(_walk(mistune.create_markdown(renderer=None, plugins=["table"])(self.text)))

    def blocks(self, *languages):
        """Its code blocks, or those in these languages. An indented or unlabelled one has the language ""."""
        found, place = [], 0
        for token in self._of("block_code"):
            language = token.get("attrs", {}).get("info", "")
            place = self.text.index(f"```{language}" if language else "", place) + 1
            found.append(Block(language, token["raw"], self.text.count("\n", 0, place) + 2))
        return [block for block in found if not languages or block.language in languages]

    def links(self):
        return [token["attrs"]["url"] for token in self._of("link", "image")]

    def anchors(self):
        """The anchors that GitHub gives its headings."""
        titles = ("".join(part.get("raw", "") for part in _walk([heading])) for heading in self._of("heading"))
        counts = Counter(anchor(title) for title in titles)
        return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}

    def _of(self, *kinds):
        return [token for token in self._tokens if token["type"] in kinds]


def anchor(title):
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def _walk(tokens):
    for token in tokens:
        yield token
        yield from _walk(token.get("children", ()))
