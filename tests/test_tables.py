"""Training data, as people save it."""

import zipfile

import numpy as np
import pytest

import verifier
from verifier.learn.data import read_table

GROUPS = {"states": ["x[0]", "θ"], "controls": ["u"]}
NUMBERS = np.random.default_rng(0).normal(0, 3, (25, 3)).round(3)
ROWS = [",".join(map(str, row)) for row in NUMBERS]
CLEAN = "\n".join(["x[0],θ,u", *ROWS, ""])
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "sep=;\n" + GERMAN,
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "numpy's": "# " + CLEAN.replace(",", "  "),
    "padded": CLEAN.replace(",", " , "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": 'Log of u, "run" 3\nu;;\n\n' + CLEAN,
    "other columns": "\n".join([",x[0],θ,u,note,", *(f'{index},{row},"a, b",' for index, row in enumerate(ROWS))]),
    "comment and minus signs": CLEAN.replace("-", "\N{MINUS SIGN}") + "# the end\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_numbers(form, tmp_path):
    (path := tmp_path / "my log ü.csv").write_bytes(FORMS[form].encode())
    assert np.array_equal(np.hstack(read_table(path, GROUPS)), NUMBERS)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("u", "v"), "no column `u`"),
        ("", r"no column `x\[0\]`"),
        (CLEAN + "1,2,nan\n", "sample 26"),
        ("x[0],θ,u\n1,2,3\n", "at least 20"),
        (CLEAN + "1,2,a\n", ":27: the column `u` has `a`"),
        (CLEAN + "#N/A,2,3\n", "has `#N/A`"),
        (CLEAN.upper(), "exactly these names"),
        (CLEAN + "1,2\n", ":27: the column `u` has no value"),
        (CLEAN.replace(".", ","), ":2: the row has 6 values"),
        (GERMAN + "1.234;1;1\n", "mix commas and points"),
        ("x[0]\tθ\tu\n" + "1,234\t5\t6\n" * 25, "decimals or thousands"),
        ("u," + CLEAN, "one name"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"PK\3\4", "cannot read"),
    ],
)
def test_the_message_names_the_cause(content, words, tmp_path):
    (path := tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(verifier.ScenarioError, match=words):
        read_table(path, GROUPS)


def test_a_workbook_is_named_as_one(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(verifier.ScenarioError, match="workbook"):
        read_table(path, GROUPS)
