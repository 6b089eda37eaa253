"""The README and the manual, parsed as GitHub would."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from stormray.reference.markdown import anchor

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Excerpt:
    page: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


@dataclass(frozen=True)
class Page:
    # From the root of the repository.
    name: str
    text: str

    def __str__(self) -> str:
        return self.name

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    @property
    def languages(self) -> set[str]:
        return {each.info.strip() for each in self._tokens if each.type == "fence"}

    def blocks(self, language: str) -> list[Excerpt]:
        fences = (each for each in self._tokens if each.type == "fence" and each.info.strip() == language)
        return [Excerpt(self.name, each.map[0] + 2, each.content) for each in fences]

    def inline_code(self) -> list[Excerpt]:
        return [Excerpt(self.name, line, each.content) for line, each in self._spans("code_inline")]

    def links(self) -> list[Excerpt]:
        found = self._spans("link_open", "image")
        return [Excerpt(self.name, line, each.attrs.get("href") or each.attrs["src"]) for line, each in found]

    @cached_property
    def anchors(self) -> set[str]:
        titles = Counter(
            anchor("".join(child.content for child in title.children))
            for opening, title in zip(self._tokens, self._tokens[1:], strict=False)
            if opening.type == "heading_open"
        )
        return {f"{name}-{n}" if n else name for name, count in titles.items() for n in range(count)}

    def _spans(self, *kinds: str) -> Iterator:
        line = 0
        for token in self._tokens:
            line = token.map[0] + 1 if token.map else line
            yield from ((line, child) for child in token.children or () if child.type in kinds)


def read(path: Path) -> Page:
    return Page(str(path.relative_to(ROOT)), path.read_text(encoding="utf-8"))


PAGES = [read(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
