"""Blocks that are saved and not run, and a saved file that later code imports."""

from pathlib import Path

from autogen.coding import CodeBlock, LocalCommandLineCodeExecutor

REPLIES = []
Path("site").mkdir()
executor = LocalCommandLineCodeExecutor(work_dir="site", execution_policies={"sh": False})
blocks = [
    CodeBlock(language="html", code="<!-- filename: index.html -->\n<p>Hi</p>"),
    CodeBlock(language="css", code="/* style.css */\np {}"),
    CodeBlock(language="javascript", code="alert(1)"),
    CodeBlock(language="sh", code="# filename: later.sh\necho ran > ran.txt"),
    CodeBlock(language="python", code="# filename: helper.py\nANSWER = 42"),
    CodeBlock(language="python", code="# main.py\nimport helper\nprint(helper.ANSWER)"),
]
outcome = executor.execute_code_blocks(blocks)
said = [outcome.exit_code, outcome.output.replace(str(Path.cwd().resolve()), ""), Path(outcome.code_file).name]
files = {path.name: path.read_text() for path in Path("site").glob("*.*")}
