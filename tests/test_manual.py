"""The manual against the code: its tour runs, its commands parse, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from docs import generate
from floodline.cli import app
from floodline.config.loading import load_settings

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
# A command starts a line or follows a pipe, and ends at a pipe, a redirection or a comment.
COMMAND = re.compile(r"(?:^|\| )\s*(?:sudo )?(?:\S*/bin/)?floodline (.*?)(?= [|>#&]|$)", re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks_of(page):
    return [(token.info, token.content) for token in tokens_of(page) if token.type == "fence"]


def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    titles = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def parse(command, words):
    """Raises what the command line would for these words, and runs nothing."""
    if commands := getattr(command, "commands", None):
        if words and words[0] in commands:
            parse(commands[words[0]], words[1:])
            return
        assert not words or words[0].startswith("-"), f"no such command: {words[0]}"
    if not any(each.is_eager and set(each.opts) & set(words) for each in command.params):  # such as --list
        command.make_context(command.name, words)


def test_getting_started_runs(tmp_path):
    guide = ROOT / "docs/getting-started.md"
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_STATE_HOME": str(tmp_path),
    }
    runners = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    blocks = [(language, text) for language, text in blocks_of(guide) if not text.startswith("# Needs")]
    assert blocks
    for language, text in blocks:
        if language == "toml":
            (tmp_path / "floodline.toml").write_text(text)
            load_settings(tmp_path / "floodline.toml")
            continue
        done = subprocess.run(
            [*runners[language], text], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{text}\n{done.stderr}"


def test_every_command_parses():
    program = get_command(app)
    texts = [(page, text.replace("\\\n", " ")) for page in PAGES for _, text in blocks_of(page)]
    lines = [(page, line) for page, text in texts for line in COMMAND.findall(text)]
    assert lines
    for page, line in lines:
        try:
            parse(program, shlex.split(line))
        except Exception as error:
            error.add_note(f"{name_of(page)}: floodline {line}")
            raise


@pytest.mark.parametrize("line", ["detcet a.pcap", "detect", "detect a.pcap --rules pf", "rules log --nope"])
def test_a_wrong_command_does_not_parse(line):
    with pytest.raises(Exception, match=r"(?i)no such|missing|not one of|should be"):
        parse(get_command(app), line.split())


def links_of(page):
    for token in tokens_of(page):
        for child in token.children or ():
            link = urlsplit(child.attrs.get("href") or child.attrs.get("src") or "")
            if not link.scheme and (link.path or link.fragment):
                yield (page.parent / link.path).resolve() if link.path else page, link.fragment


def test_every_link_resolves():
    anchors = {page.resolve(): anchors_of(page) for page in PAGES}
    broken = [
        f"{name_of(page)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors[target.resolve()])
    ]
    assert not broken


def test_every_page_is_linked():
    linked = {target for page in PAGES for target, _ in links_of(page) if target != page}
    assert {page.resolve() for page in (ROOT / "docs").rglob("*.md")} <= linked


def test_the_references_are_current():
    pages = generate.pages()
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python -m docs.generate"
    assert set(generate.FOLDER.iterdir()) == set(pages)
