"""Styles, number formats and headers change what a document says, so they are applied or named in the report."""

from datetime import date

import docx
import openpyxl
import pptx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from covey import Runtime
from covey.memory import KnowledgeBase
from support.memories import WordEmbedder


def page(address, body="<p>Fee <b class=a>20</b> <b class=b>25</b> 30"):
    return f'<link rel=stylesheet href="{address}">{body}'


@pytest.mark.parametrize("address", ["My%20page_files/a.css?v=2", "/My page_files/a.css", r".\My page_files\a.css"])
async def test_a_page_is_read_with_its_style_sheet(read, tmp_path, address):
    (tmp_path / "My page_files").mkdir()
    (tmp_path / "My page_files/a.css").write_text(".a{display:none} p > .b{text-decoration:line-through}", "utf-8-sig")
    text, report = await read("a.html", page(address))
    assert text == "Fee 30" and report.startswith("a.html: Hidden elements were left out (1).\n")


@pytest.mark.parametrize(
    ("css", "text"),
    [
        (".a{visibility:hidden}", "Fee 25 30"),
        ("body{visibility:hidden}", "Fee 20 25 30"),
        ("b{display:none} @media screen and (min-width:40em){.a{display:inline}}", "Fee 20 30"),
        ("@media print{.a{display:none}} @media (max-width:40em){.b{display:none}}", "Fee 20 25 30"),
        ("@layer base{@media all{.a{display:none}} .b{display:none}}", "Fee 30"),
    ],
)
async def test_a_page_is_read_as_a_wide_screen_shows_it(read, tmp_path, css, text):
    (tmp_path / "a.css").write_text(css)
    assert (await read("a.html", page("a.css")))[0] == text


@pytest.mark.parametrize("address", ["https://example.com/a.css", "gone.css", "../{outside}", "//[", "%00"])
async def test_a_sheet_that_is_not_in_the_folder_is_named_if_a_class_suggests_hidden_text(read, tmp_path, address):
    (outside := tmp_path.with_suffix(".css")).write_text("b{display:none}")
    address = address.format(outside=outside.name)
    assert await read("a.html", page(address, "<b class='price overflow-hidden'>20</b>")) == ("20", "")
    text, report = await read("a.html", page(address, "<b class='price old-price'>20</b>"))
    assert text == "20" and report.endswith("may hide or strike out was read, in the classes: old-price.")


@pytest.mark.parametrize("accent", ["\u0301", "&#x301;"])
async def test_a_style_sheet_applies_though_its_address_and_classes_have_decomposed_accents(read, tmp_path, accent):
    (tmp_path / "cafe\u0301.css").write_text(".cache\u0301{display:none}", "utf-8")
    html = page(f"cafe{accent}.css", "<p>Fee <b class=cache\u0301>20</b> 30")
    assert (await read("a.html", html))[0] == "Fee 30"


async def test_a_page_is_read_again_when_its_style_sheet_changes(tmp_path):
    (tmp_path / "a.html").write_text(page("a.css"))
    kb = KnowledgeBase("docs", embedder=WordEmbedder())
    async with Runtime() as rt:
        await kb.sync(rt, tmp_path)
        (tmp_path / "a.css").write_text("b{display:none}")
        assert (await kb.sync(rt, tmp_path)).changed == (await kb.sync(rt, tmp_path)).unchanged == ["a.html"]


@pytest.mark.parametrize("effect", ["hidden", "strike", "double_strike"])
async def test_word_text_that_a_style_hides_or_strikes_is_left_out(read, effect):
    file = docx.Document()
    base, child = (file.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH) for name in ("Base", "Child"))
    child.base_style = base
    for style in base, file.styles["Heading 2"], file.styles.add_style("Old", WD_STYLE_TYPE.CHARACTER):
        setattr(style.font, effect, True)
    file.add_heading("Fees").add_run(" gone", "Old")
    file.add_heading("Gone", 2)
    setattr(file.add_paragraph("Gone", child).add_run("£30 & <up>").font, effect, False)
    assert await read("a.docx", file) == (
        "Fees\n£30 & <up>",
        "a.docx: Hidden text was left out (3)." if effect == "hidden" else "",
    )


@pytest.mark.parametrize("by_style", [True, False])
@pytest.mark.parametrize("marks", ["decimal", "none"])
async def test_the_numbers_of_word_headings_are_named_as_left_out(read, by_style, marks):
    file = docx.Document()
    level = f'<w:lvl w:ilvl="0"><w:numFmt w:val="{marks}"/><w:lvlText w:val="%1"/></w:lvl>'
    numbering = file.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{level}</w:abstractNum>'))
    heading = file.add_heading("Fees")
    file.add_paragraph("Pay", "List Number")
    properties = (heading.style.element if by_style else heading._p).get_or_add_pPr()
    properties.get_or_add_numPr().get_or_add_numId().val = numbering.add_num(90).numId
    report = "a.docx: The automatic numbers of headings were left out (1)." if marks == "decimal" else ""
    assert await read("a.docx", file) == ("Fees\n1. Pay", report)


async def test_the_text_of_smartart_is_read(read, tmp_path):
    uri = "http://schemas.openxmlformats.org/drawingml/2006/diagram"
    content_type = "application/vnd.openxmlformats-officedocument.drawingml.diagramData+xml"
    relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/diagramData"
    names = f'xmlns:dgm="{uri}" {nsdecls("a", "r")}'
    points = "".join(f"<dgm:pt><dgm:t><a:p><a:r><a:t>{t}</a:t></a:r></a:p></dgm:t></dgm:pt>" for t in ("Pack", "Ship"))
    data = f"<dgm:dataModel {names}><dgm:ptLst>{points}</dgm:ptLst></dgm:dataModel>".encode()

    def graphic(owner, part):
        link = f'<dgm:relIds r:dm="{owner.part.relate_to(part, relation)}"/>'
        return f'<a:graphic {names}><a:graphicData uri="{uri}">{link}</a:graphicData></a:graphic>'

    file, slides = docx.Document(), pptx.Presentation()
    part = docx.opc.part.Part(docx.opc.packuri.PackURI("/word/diagrams/data1.xml"), content_type, data)
    drawing = f"<w:drawing {nsdecls('w', 'wp')}><wp:inline>{graphic(file, part)}</wp:inline></w:drawing>"
    file.add_paragraph().add_run().element.append(parse_xml(drawing))
    slide = slides.slides.add_slide(slides.slide_layouts[6])
    part = pptx.opc.package.Part(pptx.opc.packuri.PackURI("/ppt/diagrams/data1.xml"), content_type, None, data)
    frame = f"<p:graphicFrame {pptx.oxml.ns.nsdecls('p')}>{graphic(slide, part)}</p:graphicFrame>"
    slide.shapes.element.append(parse_xml(frame))
    slides.save(tmp_path / "b.pptx")
    assert await read("a.docx", file) == ("Pack\nShip\n\nPack\nShip", "")


ROWS = [[f"Town {n}", str(n), str(n + 1)] for n in range(30)]


def repeated_lines(passages):
    assert len(passages) > 3
    return [line for line in passages[0].text.split("\n") if all(line in each.text for each in passages)]


@pytest.mark.parametrize(
    ("top", "count"),
    [
        ("Town,Sales,\n,Q1,Q2", 2),
        ("Town,Sales,Sales\nTown,2023,2024", 2),
        (",Sales,\nTown,Q1,Q2", 2),
        ("Town,Area,Rent\n,km2,EUR", 2),
        ("Town,Area,Rent\nLeeds,large,high", 1),
        ("Town,Area,\nLeeds,large,note", 1),
        ("Town,Area,Rent\n,5,6", 1),
    ],
)
async def test_each_passage_of_a_long_table_has_every_row_of_its_header(read, top, count):
    await read("a.csv", "\n".join([top, *map(",".join, ROWS)]), passage_size=150)
    assert repeated_lines(read.passages) == [f"| {row.replace(',', ' | ')} |" for row in top.split("\n")[:count]]


@pytest.mark.parametrize("name", ["a.html", "a.docx"])
async def test_the_rows_that_a_file_marks_as_its_header_are_repeated(read, name):
    top = [["Town", "Area", "Rent"], ["Ort", "Fläche", "Miete"]]
    table = (file := docx.Document()).add_table(0, 3)
    html = "<table>"
    for texts in *top, *ROWS:
        html += "<tr>" + "".join(f"<{'th' if texts in top else 'td'}>{text}" for text in texts)
        for cell, text in zip((row := table.add_row()).cells, texts, strict=True):
            cell.text = text
        if texts in top:
            row._tr.get_or_add_trPr().append(parse_xml(f"<w:tblHeader {nsdecls('w')}/>"))
    await read(name, file if name == "a.docx" else html, passage_size=150)
    assert repeated_lines(read.passages) == ["| Town | Area | Rent |", "| Ort | Fläche | Miete |"]


async def test_a_number_is_read_with_the_section_of_its_format_that_applies(read):
    accounts = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
    formats = {
        '"Yes";;"No"': {1: "Yes", 0: "No"},
        '#,##0.00 "DR";#,##0.00\\ \\C\\R': {1250: "1,250.00 DR", -1250: "1,250.00 CR"},
        '0" kg";(0" kg");"-"': {-5: "-5 kg", 0: "0 kg"},
        '[=1]"Open";[=2]"Shut";General': {1: "Open", 2: "Shut", 3: "3", -3: "-3"},
        '[>=1000]0.0,"k";0" m"': {2500: "2500", 7: "7 m", -7: "-7 m"},
        "+0%;-0%;0%": {0.1: "+10%", -0.1: "-10%", 0: "0%"},
        '"✓";;"✗"': {1: "✓", 0: "✗"},
        '0" a;b"': {4: "4 a;b"},
        "0;-0;;@": {0: "0"},
        "@": {-7: "-7"},
        '"ID-"@': {123: "ID-123"},
        '@" kg"': {123: "123 kg", -1.5: "-1.5 kg"},
        '0.0;"see "@': {-5: "-5.0"},
        "[<0]-0.0;0.0": {-5: "-5.0", 5: "5.0"},
        "[<0](0);0": {-5: "-5"},
        "[>=0]0;(0)": {-5: "-5"},
        "[<0]-0": {-5: "-5"},
        "G/표준": {1.5: "1.5"},
        'Standard" kg"': {12: "12 kg"},
        '0" Standard"': {12: "12 Standard"},
        '"$"0;"-$"0': {-5: "-$5"},
        accounts: {-2: "-$2.00", 0: "$0.00"},
    }
    cells = [(value, format, text) for format, texts in formats.items() for value, text in texts.items()]
    file = openpyxl.Workbook()
    for row, (value, format, _) in enumerate([*cells, (-1, '"Yes";;"No"', "")], 1):
        file.active.cell(row, 1, value).number_format = format
    text, report = await read("a.xlsx", file)
    assert text.split("\n")[1:] == [f"| {text} |" for *_, text in cells]
    assert report.endswith(f"were left out: Sheet!A{row}.")


@pytest.mark.parametrize(
    ("format", "values"),
    [("0%", "10%, 12.5%"), *((each, "0.1, 0.125") for each in ["General", "G/通用格式", "Standard", "Obecn"])],
)
async def test_a_chart_is_read_with_its_percentages_and_dates(read, format, values):
    file, data = pptx.Presentation(), CategoryChartData(number_format=format)
    data.categories = [date(2024, 2, 1), date(2024, 3, 1)]
    data.add_series("Share", (0.1, 0.125))
    shape = file.slides.add_slide(file.slide_layouts[6]).shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 99, 99, data)
    shape.chart.value_axis.tick_labels.number_format = "0%"
    text, report = await read("a.pptx", file)
    assert text == f"Categories: 2024-02-01, 2024-03-01\nShare: {values}"
    assert ("10% may be 0.1" in report) == (format != "0%")
