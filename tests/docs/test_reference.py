"""The generated pages."""

import pytest
from markdown_it import MarkdownIt

from stormray.reference import pages
from stormray.reference.markdown import prose, table
from tests.api.test_crds import SCHEMAS, fields
from tests.docs.pages import ROOT
from tests.docs.parsing import PROGRAMS, parsers


@pytest.fixture(scope="module")
def generated():
    return pages({program: f"{module}:app" for program, module in PROGRAMS.items()})


def test_they_are_up_to_date(generated):
    on_disk = {name: (ROOT / "docs" / name).read_text(encoding="utf-8") for name in generated}
    assert on_disk == generated, "run `make docs`"


def test_every_field_of_the_crds_is_listed_with_its_description(generated):
    listed = generated["fields.md"].replace("`", "")
    for schema in SCHEMAS.values():
        for path, field in fields(schema):
            if path.count(".") > 1:
                first = field["description"].replace("`", "").split(". ")[0].rstrip(".")
                rows = (line for line in listed.splitlines() if first in line)
                assert any(f"{path.rpartition('.')[2]} |" in row for row in rows), path


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_and_flag_is_listed_and_explained(generated, program):
    for name, command in parsers(PROGRAMS[program]).items():
        assert command.help, name
        if not hasattr(command, "list_commands"):
            section = generated["cli.md"].split(f"### {program} {' '.join(name)}\n")[1].split("\n#")[0]
            for each in (each for each in command.params if not each.hidden):
                assert each.help, (name, each.name)
                assert each.param_type_name == "argument" or f"`{each.opts[0]}" in section


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("Set maxSurge, or --pin.", "Set <code>maxSurge</code>, or <code>--pin</code>."),
        ("See ~/.kube/config; `a | b`", "See <code>~/.kube/config</code>; <code>a | b</code>"),
        ("2 * 3 * [x](y) a|b", "2 * 3 * [x](y) a|b"),
        ("As <name>.", "As <code>&lt;name&gt;</code>."),
    ],
)
def test_help_text_stays_text_in_a_table(text, html):
    assert f"<td>{html}</td>" in MarkdownIt().enable("table").render(table(["Meaning"], [[prose(text)]]))
