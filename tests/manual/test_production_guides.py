"""The programs in the guides to production run."""

from support.manual import ROOT, blocks, run


def test_the_programs_on_deploying_print_what_the_page_shows(tmp_path):
    fences = blocks(ROOT / "docs" / "deploying.md")
    programs, outputs = ([code for language, code in fences if language == kind] for kind in ("python", "text"))
    for code, output in zip(programs, outputs, strict=True):
        (tmp_path / (name := code.split()[1])).write_text(code)
        assert run(name, tmp_path, {}) == output
