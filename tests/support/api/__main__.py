from support.api.pages import FOLDER, pages

written = pages()
for old in FOLDER.glob("*.md"):
    old.unlink()
for name, text in written.items():
    (FOLDER / name).write_text(text, encoding="utf-8")
