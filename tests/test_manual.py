import re
import shlex
import shutil

import pytest
from support import DEMO, ROOT
from typer.main import get_command

import verifier
from verifier.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return [text for kind, text in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL) if kind == language]


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO.parent, "scenarios")
    for program in blocks(page, "python"):
        exec(program, {})
    for text in blocks(page, "yaml"):
        if "state:" in text:
            (tmp_path / "scenarios" / "example.yaml").write_text(text)
            assert verifier.load("scenarios/example.yaml").loop.states


@each_page
def test_commands_and_their_options_exist(page):
    commands = get_command(app).commands
    for line in re.findall(r"(?:^|`)verifier ([a-z][^`\n]*)", page.read_text(), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known, line


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`|\n    [^\n]*", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
