"""Datasets as people really save them."""

import pytest

from covey import DefinitionError
from covey.evals import Case, add_cases, read_cases

CASES = [
    Case(id="1", task="Où, then?", expected="café", tools=["lookup", "refund"], max_steps=4),
    Case(id="2", task='Say "no"\ntwice'),
]
CSV = 'id,task,expected,tools,max_steps\n1,"Où, then?",café,"lookup, refund",4\n2,"Say ""no""\ntwice",,,\n'
SEMICOLONS = (
    'ID; Input ;Expected Answer;TOOLS;Max steps;\n1;Où, then?;café ;lookup|refund;4E+00;\n2;"Say ""no""\ntwice"\n'
)
FIRST = '{"id": 1, "task": "Où, then?", "expected": "café", "tools": ["lookup", "refund"], "max_steps": 4}'
SECOND = r'{"ID": "2", "Question": "Say \"no\"\ntwice", "expected": NaN, "tools": null}'


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (file := tmp_path / "cases.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(file, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        pytest.param(CSV.encode("cp1252"), marks=pytest.mark.filterwarnings("ignore::UnicodeWarning")),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        f"Task\nExported, by hand\n,,,,\n{CSV},,,,\n\n{CSV.splitlines()[0]}\n",
        f"```csv\n{CSV}```\n",
        SEMICOLONS,
        f"sep=;\n{SEMICOLONS}",
        SEMICOLONS.replace(";", "\t"),
        f"{FIRST}\n{SECOND}",
        f"\ufeff# cases\r\n{FIRST}\r\n\r\n{SECOND},\r\n",
        f"[\n{FIRST},\n{SECOND}\n]",
        f"```json\n{FIRST}\n{SECOND}\n```",
    ],
)
def test_every_form_gives_the_same_cases(read, content):
    assert read(content) == CASES


def test_a_single_column_keeps_its_commas_and_json_keeps_its_line_separators(read):
    assert [case.task for case in read('task\nOne, two; three\n"Four, five"\n')] == ["One, two; three", "Four, five"]
    assert read('{"task": "a\u2028b"}')[0].task == "a\u2028b"


def test_a_column_can_be_chosen_and_the_rest_are_kept(read):
    (case,) = read("Text,Category,Agent\nHi,cards,Bob\n", columns={"agent": "category"})
    assert (case.task, case.agent, case.extra) == ("Hi", ("cards",), {"Agent": "Bob"})
    with pytest.raises(DefinitionError, match='no column "kind"'):
        read("Text,Category\nHi,cards\n", columns={"agent": "kind"})


def test_ids_stay_when_rows_are_added_and_differ_for_repeats(read):
    (alone,) = read("task\nB\n")
    ids = [case.id for case in read("task\nA\nB\nB\n")]
    assert ids[1] == alone.id and len(set(ids)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no cases"),
        ("task,expected\n", "has no cases"),
        ("name,age\nBo,3\n", "--column task=NAME"),
        ("task,expected\nHi,a\nOne, two,b\n", "line 3: it has 3 cells and the header has 2"),
        ('task,expected\n"Hi,a\nThere,b\n', "line 2: a quoted cell is not closed"),
        ("task,expcted\nHi,a\n", 'Did you mean "expected"'),
        ("input,question\na,b\n", "could each be the task"),
        ("task,expected\nHi,#REF!\n", "line 2: .* spreadsheet formula"),
        ("task,max_steps\nHi,many\n", "line 2: \"max_steps\" is 'many'"),
        ("task,expected\n,a\n", "line 2: it has no task"),
        ("id,task\n1,a\n1,b\n", 'Two cases have the id "1"'),
        ('{"task": "a"}\n\n{"task": "b', "line 3: it is not valid JSON"),
        ('{"task": "a", "task": "b"}', '"task" twice'),
        ('{"task": "a"}\n"b"', "line 2: a case is an object"),
        ('{"task": "\\ud800"}', "line 1"),
        pytest.param('{"task": "a", "expected": ' + "[" * 200_000, "not valid JSON", id="deep"),
        (b"PK\x03\x04", "workbook"),
        (b"task\n\0\1\2\xff", "binary"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_its_line_and_the_cause(read, content, message):
    with pytest.raises(DefinitionError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("task", "encoding"),
    [
        ("Où est le café ?", "cp1252"),
        ("Zwrot pieniędzy w ciągu 30 dni.", "cp1250"),
        ("Kargo ücreti ödenmez, değişim işlemi", "cp1254"),
        ("Возврат денег", "cp1251"),
    ],
)
def test_a_code_page_is_detected_with_a_warning_unless_it_is_named(tmp_path, task, encoding, recwarn):
    (file := tmp_path / "cases.csv").write_text(f"task\n{task}", encoding=encoding)
    assert (read_cases(file, encoding=encoding)[0].task, len(recwarn)) == (task, 0)
    with pytest.warns(UnicodeWarning, match="which is a guess"):
        assert read_cases(file)[0].task == task


def test_cases_are_added_once_and_only_to_json_lines(tmp_path):
    (file := tmp_path / "cases.jsonl").write_text(FIRST, encoding="utf-16")
    add_cases(file, CASES[1:])
    with pytest.raises(DefinitionError, match="already has"):
        add_cases(file, CASES[1:])
    assert read_cases(file) == CASES
    file.write_text(CSV, encoding="utf-8")
    with pytest.raises(DefinitionError, match="JSON Lines"):
        add_cases(file, [Case(task="More")])


@pytest.mark.parametrize("column", ["Group", " GROUP "])
def test_the_column_for_role_drift_matches_in_any_letter_case(tmp_path, column):
    (path := tmp_path / "cases.csv").write_text(f"task,{column}\nRefund me,refunds\n")
    assert read_cases(path)[0].extra == {"group": "refunds"}
