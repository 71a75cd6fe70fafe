"""A knowledge base holds what a file says, and its report names what was left out."""

import io
import sqlite3
import sys
import zipfile
from contextlib import closing
from datetime import date, time, timedelta

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf import PdfWriter
from pypdf.generic import ArrayObject, DecodedStreamObject, DictionaryObject, NameObject, TextStringObject

from covey import Runtime
from covey.memory import Citations, KnowledgeBase
from covey.testing import ScriptedModel
from support.memories import WordEmbedder, write_pdf

MERGED = "| Country | City |\n| UK | Leeds |\n| UK | York |"


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.md", "| | Free |\n|-|-|\n| Seats | 1 |", "|  | Free |\n| Seats | 1 |"),
        ("a.md", "Returns are ~~not~~ accepted.", "Returns are accepted."),
        ("a.md", "*Take* 2*3*4, or 2**3 and 2**4, **not** 5", "Take 2*3*4, or 2**3 and 2**4, not 5"),
        ("a.csv", "Price\n1,50\n-1.002,75 €\n3\n", "| Price |\n| 1,50 |\n| -1.002,75 € |\n| 3 |"),
        ("a.csv", "Fees\nDay,Fee\n1,50\n", "| Fees |\n| Day | Fee |\n| 1 | 50 |"),
        ("a.md", "It is $40[^1].\n\n[^1]: Untaxed", "It is $40[^1].\n[^1]: Untaxed"),
        ("a.html", "<table><tr><th>Country<th>City<tr><td rowspan=2>UK<td>Leeds<tr><td>York</table>", MERGED),
        ("a.html", "<table><tr><td><p>1<p>2<td><p></p><td>a|b</table>", r"| 1 2 |  | a\|b |"),
        ("a.html", "<table><tr><td><h1>Fees</h1>None<td>Menu</table>", "Fees\nNone\nMenu"),
        ("a.html", "$40<sup>2</sup> on the 1<sup>st</sup>, 10<sub>2</sub>", "$40^2 on the 1st, 10_2"),
        ("a.html", "$<del>20</del><ins>30</ins>", "$30"),
        (
            "a.html",
            "<style>.a{text-decoration:line-through}.b{vertical-align:super}</style>"
            "<span class=a>1</span>4<span class=b>2</span>",
            "4^2",
        ),
        ("a.html", "City<input value=Leeds><select><option>A<option selected>B</select>", "City Leeds B"),
        ("a.html", "<ol start=3><li><p>Ask</ol><pre> a\n\n  b</pre>", "3. Ask\n a\n\n  b"),
        ("a.csv", "Item;Price\nTea, green;1,5\n;2,5\n", "| Item | Price |\n| Tea, green | 1,5 |\n|  | 2,5 |"),
        ("a.csv", 'sep=;\r\na,b;c\r\n"x\r\ny";007\r\n', "| a,b | c |\n| x y | 007 |"),
    ],
)
async def test_markup_and_tables_keep_their_meaning(read, name, content, text):
    assert await read(name, content) == (text, "")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.html", "<img src=chart.png>", "Images"),
        ("a.html", "<p hidden>Old fee", "Hidden"),
        ("a.html", "<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "Equations"),
        ("a.html", "<ol type=a><li>One", "numbered"),
        ("a.md", "| a | b |\n|-|-|\n| 1 | 2 | 3 |", "on lines: 3."),
        ("a.csv", "a,b\n1,2\nTea, green,3\n4,5", "shifted on lines: 3."),
        ("a.csv", 'a,b\n1,2\n"3,4\n5,6', "Line 3 has a quoted cell that is not closed"),
        ("a.txt", "Zwrot pieniędzy w ciągu 30 dni.".encode("cp1250"), "cp1250, which is a guess"),
        ("a.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "password"),
        ("a.xlsx", b"PK\3\4 cut short", "not a readable XLSX"),
        ("a.txt", "", "no text"),
        ("a.xls", b"", "Save a copy as .xlsx"),
        ("a.png", b"", ".png files are not read"),
        pytest.param("a.html", "<table><td colspan=999 rowspan=0>a" + "<tr><td><td>" * 5000, "limit", id="spans"),
    ],
)
async def test_what_was_not_read_is_named_in_the_report(read, name, content, cause):
    _, report = await read(name, content)
    assert report.startswith(f"{name}: ") and cause in report


async def test_a_missing_extra_is_named_and_stops_no_other_file(read, tmp_path, monkeypatch):
    for module in "office_oxide", "openpyxl", "clevercsv":
        monkeypatch.setitem(sys.modules, module, None)
    for name in "a.docx", "a.xlsx", "a.pptx", "a.csv":
        (tmp_path / name).write_text("x")
    text, report = await read("a.html", "<p>Read.")
    assert (text, report.count('the "documents" extra')) == ("Read.", 4)


async def test_each_passage_of_a_long_table_has_its_header(read):
    await read("a.csv", "Fees,\nItem,Fee\n" + "".join(f"Item {n},{n}\n" for n in range(30)), passage_size=100)
    assert len(read.passages) > 3 and all("| Item | Fee |\n" in passage.text for passage in read.passages)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize(("second", "repeated"), [("Office,Rent", True), ("Office,2024", False)])
async def test_a_table_below_another_does_not_get_its_header(read, name, second, repeated):
    lines = ["Name,Salary", "Ann,900", "", second, *(f"City {n},{n}" for n in range(30))]
    file = openpyxl.Workbook()
    for line in lines:
        file.active.append(line.split(",") if line else [])
    text, _ = await read(name, file if name == "a.xlsx" else "\n".join(lines), passage_size=100)
    assert text.count("Salary") == 1 and text.count("Office") == (len(read.passages) if repeated else 1)


async def test_empty_rows_that_only_space_a_table_leave_it_its_header(read):
    await read("a.csv", "Item,Fee\n\n" + "".join(f"Item {n},{n}\n\n" for n in range(30)), passage_size=100)
    assert len(read.passages) > 3 and all("| Item | Fee |\n" in passage.text for passage in read.passages)


async def test_an_empty_point_of_a_chart_keeps_its_place(read):
    file, data = pptx.Presentation(), CategoryChartData()
    data.categories = ["A", "B", "C"]
    data.add_series("Old", (1, None, 3))
    data.add_series("New", (None, None, 6))
    file.slides.add_slide(file.slide_layouts[6]).shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 99, 99, data)
    text, _ = await read("a.pptx", file)
    assert text == "Categories: A, B, C\nOld: 1, [empty], 3\nNew: [empty], [empty], 6"


async def test_text_that_its_format_hides_is_left_out_and_named(read, tmp_path):
    file, book = docx.Document(), openpyxl.Workbook()
    file.add_paragraph("Fee").add_run("Secret").font.hidden = True
    book.active.append(["Fee", 99])
    book.active["B1"].number_format = ";;;"
    book.save(tmp_path / "b.xlsx")
    text, report = await read("a.docx", file)
    assert text == "Fee\n\nSheet\n| Fee |  |"
    assert "Hidden text was left out (1)." in report and "left out: Sheet!B1." in report


def draw(path, content):
    write_pdf(path, "")
    writer = PdfWriter(clone_from=path)
    writer.pages[0]["/Contents"].set_data(content.encode())
    writer.write(path)


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        (["Item,Debit,Credit", "Rent,500,", "Salary,,900"], True),
        ([",Debit,Credit", "Rent,500,0"], True),
        (["Item,Fee", "Rent,", "Tea,2"], True),
        (["Accounts", "Item,Debit,Credit", "Rent,500,0", "That is all."], False),
        (["A line of prose that a wide gap cuts,,,in two", "Its end."] * 2, False),
        (["1.,Pay", ",at once", "2.,Deliver"], False),
    ],
)
async def test_a_pdf_names_a_table_without_lines_that_has_an_empty_cell(read, tmp_path, rows, named):
    cells = [(50 + 90 * x, 700 - 18 * y, cell) for y, row in enumerate(rows) for x, cell in enumerate(row.split(","))]
    draw(tmp_path / "a.pdf", " ".join(f"BT /F1 11 Tf {x} {y} Td ({cell}) Tj ET" for x, y, cell in cells if cell))
    _, report = await read("a.pdf")
    assert ("Tables lose their columns" in report) == named


async def test_a_pdf_marks_text_that_is_lifted_off_its_line(read, tmp_path):
    draw(tmp_path / "a.pdf", "BT /F1 10 Tf 50 700 Td ($40) Tj /F1 8 Tf 5 Ts (1) Tj /F1 10 Tf 0 Ts ( a day) Tj ET")
    assert await read("a.pdf") == ("$40^1 a day", "")


async def test_a_pdf_names_a_sign_that_only_its_font_knows(read, tmp_path):
    write_pdf(tmp_path / "a.pdf", "Limit X 7")
    writer, to_unicode = PdfWriter(clone_from=tmp_path / "a.pdf"), DecodedStreamObject()
    to_unicode.set_data(b"1 beginbfchar\n<58> <F0A3>\nendbfchar")
    writer.pages[0]["/Resources"]["/Font"]["/F1"][NameObject("/ToUnicode")] = to_unicode
    writer.write(tmp_path / "a.pdf")
    assert await read("a.pdf") == ("Limit [symbol] 7", "a.pdf: Signs in a symbol font were not read, on pages: 1.")


async def test_the_report_counts_replies_that_could_not_be_used(tmp_path):
    (tmp_path / "a.txt").write_text("Halcyon calls Osprey.")
    kb = KnowledgeBase("docs", embedder=WordEmbedder(), summary_model=ScriptedModel(lambda request: ""))
    async with Runtime() as rt:
        assert str(await kb.sync(rt, tmp_path)).endswith("1 left; replies of the model that could not be used: 1")


async def test_a_quote_matches_the_words_that_stand_and_no_others(read):
    await read("a.html", "<p>The fee is <s>not</s> $40<sup>2</sup> for each m<sup>2</sup> used.")

    def holds(quote):
        return not Citations().check(f'[a.html#1: "{quote}"]', read.passages).problems

    assert all(map(holds, ["The fee is $40", "is $40^2 for each m^2", "is $40² for each m² used"]))
    assert not any(map(holds, ["The fee is $402", "The fee is not"]))


async def test_word_is_read_with_its_changes_accepted_and_its_footnotes(read, tmp_path):
    file = docx.Document()
    file.add_heading("Fees")
    table = file.add_table(3, 2)
    table.cell(1, 0).merge(table.cell(2, 0))
    for place, text in {(0, 0): "Country", (0, 1): "City", (1, 0): "UK", (1, 1): "Leeds", (2, 1): "York"}.items():
        table.cell(*place).text = text
    late = '<w:trPr><w:gridBefore w:val="1"/></w:trPr><w:tc><w:p><w:r><w:t>Hull</w:t></w:r></w:p></w:tc>'
    for row in late, late.replace('gridBefore w:val="1"', 'del w:id="3"'):
        file.element.body[1].append(parse_xml(f"<w:tr {nsdecls('w')}>{row}</w:tr>"))
    changed = """<w:r><w:t>$</w:t></w:r><w:del w:id="1"><w:r><w:delText>20</w:delText></w:r></w:del>
        <w:ins w:id="2"><w:r><w:t>30</w:t></w:r></w:ins><w:r><w:footnoteReference w:id="7"/></w:r>
        <w:r><w:rPr><w:strike/></w:rPr><w:t>not</w:t></w:r><w:r><w:rPr><w:vanish/></w:rPr><w:t>hidden</w:t></w:r>
        <m:oMath><m:r><m:t>12</m:t></m:r></m:oMath>"""
    file.element.body.insert(2, parse_xml(f"<w:p {nsdecls('w', 'm')}>{changed}</w:p>"))
    note = '<w:footnote w:id="7"><w:p><w:r><w:t>Untaxed.</w:t></w:r></w:p></w:footnote>'
    notes = docx.opc.part.Part(
        docx.opc.packuri.PackURI("/word/footnotes.xml"),
        docx.opc.constants.CONTENT_TYPE.WML_FOOTNOTES,
        f"<w:footnotes {nsdecls('w')}>{note}</w:footnotes>".encode(),
    )
    file.part.relate_to(notes, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    assert await read("a.docx", file) == (
        f"Fees\n{MERGED}\n|  | Hull |\n$30[^1][equation]\n[^1]: Untaxed.",
        "a.docx: Equations were not read (1). Hidden text was left out (1).",
    )


async def test_slides_are_pages_with_their_notes_and_hidden_ones_are_named(read):
    file = pptx.Presentation()
    for title in "Draft", "Fees":
        (slide := file.slides.add_slide(file.slide_layouts[1])).shapes.title.text = title
    slide.placeholders[1].text, slide.notes_slide.notes_text_frame.text = "Ten pounds", "Say it slowly."
    file.slides[0].element.set("show", "0")
    assert await read("a.pptx", file) == (
        "Fees\n- Ten pounds\nSpeaker notes:\nSay it slowly.",
        "a.pptx: Hidden slides were left out: 1.",
    )
    assert read.passages[0].page == 2


async def test_a_cell_is_read_as_its_format_means_it(read):
    cells = [
        (0.125, "0.0%", "12.5%"),
        (-1250.5, '"$"#,##0.00;("$"#,##0.00)', "-$1,250.50"),
        (1250.5, "#,##0.00 [$€-407]", "1,250.50 €"),
        (501, "00000", "00501"),
        (5551234, "000-0000", "555-1234"),
        (1250000, '0.0,,"M"', "1250000"),
        (-2, '"profit "0;"loss "0', "loss 2"),
        (0.1 + 0.2, "General", "0.3"),
        (date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
        (time(9, 30), "h:mm", "09:30:00"),
        (timedelta(hours=36), "[h]:mm", "36:00:00"),
        ("NA", "General", "NA"),
    ]
    file = openpyxl.Workbook()
    for row, (value, format, _) in enumerate(cells, 1):
        file.active.cell(row, 1, value).number_format = format
    assert await read("a.xlsx", file) == ("\n".join(["Sheet", *(f"| {text} |" for *_, text in cells)]), "")


async def test_a_workbook_names_what_is_hidden_or_was_never_calculated(read):
    sheet = (file := openpyxl.Workbook()).active
    for row in ["Country", "City", "Cost"], ["UK", "Leeds"], [None, "York"], ["Old"], ["Struck"], ["=1+1"]:
        sheet.append(row)
    sheet.merge_cells("A2:A3")
    sheet.column_dimensions["C"].hidden = sheet.row_dimensions[4].hidden = True
    sheet["A5"].font = Font(strike=True)
    file.create_sheet("Pay").sheet_state = "hidden"
    text, report = await read("a.xlsx", file)
    assert text == f"Sheet\n{MERGED}"
    assert "left out: Sheet column 3, Sheet row 4, Pay." in report and "saves the file: Sheet!A6." in report


@pytest.mark.parametrize(
    ("name", "pieces", "cause"),
    [
        ("a.docx", [b" " * 1_000_001] * 100, "unpacks to 100,000,100 bytes"),
        ("a.xlsx", [b'<mergeCell ref="A1:XFD1048576"/>'], "cells, and the limit is 1,000,000"),
    ],
    ids=["bytes", "cells"],
)
async def test_a_small_archive_that_stands_for_a_huge_file_is_refused(read, name, pieces, cause):
    with (
        zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.xml", "w") as part,
    ):
        part.writelines(pieces)
    assert cause in (await read(name, data.getvalue()))[1]


async def test_a_pdf_gives_its_form_values_and_names_its_scans_and_strikes(read, tmp_path):
    write_pdf(tmp_path / "a.pdf", "", "", "")
    writer = PdfWriter(clone_from=tmp_path / "a.pdf")
    drawn = [
        "BT /F1 12 Tf 50 700 Td (It is $40) Tj /F1 7 Tf 42 5 Td (2) Tj ET",
        "BI /W 1 /H 1 /CS /G /BPC 8 ID A EI",
        "BT /F1 12 Tf 50 700 Td (Not so) Tj ET 50 703.5 m 70 703.5 l S",
    ]
    for page, content in zip(writer.pages, drawn, strict=True):
        page["/Contents"].set_data(content.encode())
    field = {"/Subtype": NameObject("/Widget"), "/T": TextStringObject("City"), "/V": TextStringObject("Leeds")}
    widget = DictionaryObject({NameObject(key): value for key, value in field.items()})
    writer.pages[0][NameObject("/Annots")] = ArrayObject([widget])
    writer.encrypt("", "owner", algorithm="AES-256")  # it opens with no password, but may not be edited
    writer.write(tmp_path / "a.pdf")
    text, report = await read("a.pdf")
    assert text == "It is $40^2\nCity: Leeds\n\nNot so"
    assert "need OCR: 2." in report and "struck out were read with the rest, on pages: 3." in report


@pytest.mark.parametrize(("encoding", "is_guess"), [("utf-16", False), ("utf-8", False), ("cp1252", True)])
async def test_a_pdf_names_a_form_value_whose_encoding_is_a_guess(read, tmp_path, encoding, is_guess):
    write_pdf(tmp_path / "a.pdf", "Order")
    writer, value = PdfWriter(clone_from=tmp_path / "a.pdf"), DecodedStreamObject()
    value.set_data("Grüße für Müller".encode(encoding))
    field = {"/Subtype": NameObject("/Widget"), "/T": TextStringObject("Note"), "/V": value}
    writer.add_annotation(0, DictionaryObject({NameObject(key): each for key, each in field.items()}))
    writer.write(tmp_path / "a.pdf")
    text, report = await read("a.pdf")
    assert (text, "is a guess, on pages: 1." in report) == ("Order\nNote: Grüße für Müller", is_guess)


async def test_warnings_last_and_what_the_first_release_read_is_read_again(tmp_path):
    (folder := tmp_path / "documents").mkdir()
    (folder / "a.html").write_text("<p>Fees<img src=a.png>")
    kb = KnowledgeBase("docs", embedder=WordEmbedder())
    async with Runtime(store=f"sqlite:///{tmp_path / 'store.db'}") as rt:
        first, second = await kb.sync(rt, folder), await kb.sync(rt, folder)
        assert second.unchanged == [*second.warnings] == ["a.html"] and second.warnings == first.warnings
        with closing(sqlite3.connect(tmp_path / "store.db")) as database, database:
            [[fingerprint]] = database.execute("SELECT fingerprint FROM covey_memory_documents")
            digest, _, settings = fingerprint.split("\n")[0].split(" ", 2)
            database.execute("UPDATE covey_memory_documents SET fingerprint = ?", [f"{digest} 1 {settings}"])
        assert (await kb.sync(rt, folder)).changed == ["a.html"]
