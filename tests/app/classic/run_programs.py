"""Run classic programs and write down what was said. Needs only the library under test.

Arguments: `autogen` or `covey`, the JSON file to write, then the programs.
"""

import builtins
import contextlib
import importlib
import json
import sys
import tempfile
import traceback
from pathlib import Path

library, report, *programs = sys.argv[1:]
classic = importlib.import_module("covey.classic" if library == "covey" else "autogen")


def plain(value):
    """A program's variable as JSON, or None for one that says nothing of its chats."""
    if isinstance(value, classic.ChatResult):
        return {"chat_history": plain(value.chat_history), "summary": value.summary, "human_input": value.human_input}
    if isinstance(value, classic.GroupChat):
        return plain(value.messages)
    if isinstance(value, classic.ConversableAgent):
        return {peer.name: plain(messages) for peer, messages in value.chat_messages.items() if messages}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if item is not None}
    return value if isinstance(value, str | int) else None


def run(path):
    source = path.read_text()
    if library == "covey":
        source = source.replace("import autogen.coding\n", "\n")
        source = source.replace("import autogen\n", "from covey import classic as autogen\n")
        source = source.replace("from autogen", "from covey.classic")
    names = {"__name__": "__main__"}
    builtins.input = lambda prompt="": names["INPUTS"].pop(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            exec(compile(source, path, "exec"), names)
        except Exception:
            return {"error": traceback.format_exc()}
    said = {name: plain(value) for name, value in names.items() if name[0] != "_" and name not in ("llm", "REPLIES")}
    return {name: value for name, value in said.items() if value is not None}


Path(report).write_text(json.dumps({path.stem: run(path) for path in map(Path, programs)}))
