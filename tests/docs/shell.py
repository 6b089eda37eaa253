"""From a page's shell blocks to statements, and from a statement to the commands in it."""

import re
import shlex
from collections.abc import Iterator

from tests.docs.pages import Excerpt, Page

_HEREDOC = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?(.*)(?s:\n.*?(^\1$|\Z))?", re.MULTILINE)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_REDIRECTION = re.compile(r"[<>]+&?|&>")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


def statements(page: Page) -> list[Excerpt]:
    """What a reader would paste, in order: all of a `sh` block, and the prompted lines of a `console` one."""
    found = [each for block in page.blocks("sh") for each in _split(block, "")]
    found += [each for block in page.blocks("console") for each in _split(block, "$ ")]
    return sorted(found, key=lambda each: each.line)


def _split(block: Excerpt, prompt: str) -> Iterator[Excerpt]:
    lines = enumerate(block.text.splitlines(), block.line)
    for number, line in lines:
        if not line.startswith(prompt) or not line.strip() or line.lstrip().startswith("#"):
            continue
        text = line.removeprefix(prompt)
        while not _is_complete(text):
            _, more = next(lines, (0, None))
            assert more is not None, f"{block.page}:{number}: the command has no end"
            text += f"\n{more}"
        yield Excerpt(block.page, number, text)


def _is_complete(text: str) -> bool:
    if text.endswith("\\") or any(not heredoc[3] for heredoc in _HEREDOC.finditer(text)):
        return False
    try:
        return _words(text)[-1] not in ("|", "&&", "||")
    except ValueError:  # A quote is open.
        return False


def _words(text: str) -> list[str]:
    text = _HEREDOC.sub(r"\2", text).replace("\\\n", " ")
    text = re.sub(r"(?<=\s)\d(?=[<>])", "", text)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def commands(text: str) -> list[list[str]]:
    """Each program that the statement starts, with its arguments and without variables or redirections."""
    text = _HEREDOC.sub(r"\2", text)
    found = [each for inner in _SUBSTITUTION.findall(text) for each in commands(inner)] + [[]]
    words = iter(_words(_SUBSTITUTION.sub("output", text)))
    for word in words:
        if _REDIRECTION.fullmatch(word):
            next(words)
        elif word in ("|", "&&", "||", ";", "&"):
            found.append([])
        elif found[-1] or not _ASSIGNMENT.fullmatch(word):
            found[-1].append(word)
    return list(filter(None, found))
