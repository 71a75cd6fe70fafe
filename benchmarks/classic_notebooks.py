"""How many of AutoGen's notebooks finish under covey.classic, or under AutoGen itself, with a scripted model.

    python benchmarks/classic_notebooks.py FOLDER --list
    python benchmarks/classic_notebooks.py FOLDER --library autogen --python ENV/bin/python --report autogen.json
    python benchmarks/classic_notebooks.py FOLDER --library covey --python ENV/bin/python --among autogen.json

FOLDER is a checkout that holds the notebooks. The Python needs the library, the packages in OFFLINE and pip, which an
executor asks for its functions' packages. Each notebook runs in a scratch folder under bubblewrap, with no network, and
with the model's server inside. It finishes if every code cell ends without an exception within the time limit.
docs/classic.md has the results.
"""

import argparse
import builtins
import getpass
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

SECONDS = 180
OFFLINE = {"IPython", "chess", "dotenv", "matplotlib", "nest_asyncio", "networkx", "pandas", "pydantic", "seaborn"}
OFFLINE |= {"numpy", "termcolor", "typing_extensions"}
IMPORT = re.compile(r"^\s*(?:from ([\w.]+) import|import ([\w.]+))", re.MULTILINE)
ADD_ONS = re.compile(r"autogen[\w.]*\.(contrib|experimental)\b")
OTHER_PROTOCOL = re.compile(r"""api_type["']?\s*[:=]\s*["'](?!openai["']|azure["'])""")
OTHER_SERVICE = re.compile(
    r"(Docker|Jupyter|IPython|YepCode|Daytona|Remyx)\w*(Executor|Server)\(|Cache\.(redis|cosmos_db)\("
    r"""|use_docker["']?\s*[:=]\s*(True|["'])|autogen\.(mcp|interop)\b"""
)


def cells_of(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def needs_only_a_model(notebook):
    """It imports AutoGen, no add-on of it and only offline packages, and names no other service or protocol."""
    code = re.sub(r"(?m)(^|\s)#.*$", "", "\n".join(cells_of(notebook)))
    packages = {(one or other).split(".")[0] for one, other in IMPORT.findall(code)}
    if packages - sys.stdlib_module_names - OFFLINE != {"autogen"}:
        return False
    return not any(pattern.search(code) for pattern in (ADD_ONS, OTHER_PROTOCOL, OTHER_SERVICE))


def with_changed_import(cell):
    cell = re.sub(r"(?m)^(\s*)from autogen\b", r"\1from covey.classic", cell)
    cell = re.sub(r"(?m)^(\s*)import autogen([\w.]*) as ", r"\1import covey.classic\2 as ", cell)
    return re.sub(r"(?m)^(\s*)import autogen\b([\w.]*)", r"\1import covey.classic\2, covey.classic as autogen", cell)


def example_of(schema, definitions):
    """A value that fits a JSON schema."""
    definitions = {**definitions, **schema.get("$defs", {})}
    if "$ref" in schema:
        return example_of(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if options := schema.get("anyOf") or schema.get("allOf"):
        return example_of(options[0], definitions)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if schema.get("type") == "object":
        return {name: example_of(each, definitions) for name, each in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [example_of(schema.get("items", {}), definitions)]
    return {"integer": 1, "number": 1.0, "boolean": True, "null": None}.get(str(schema.get("type")), "1")


class Script:
    """The model and the person, who start afresh in each cell.

    Asked for a speaker, the model takes the names in turn, and asked for JSON it gives some. Otherwise it goes round:
    a call of a tool (or code, if none is offered), code, a sentence, TERMINATE. The person presses Enter, then leaves.
    """

    def __init__(self):
        self.counts = {"requests": 0, "calls": 0, "code": 0}
        self.restart()

    def restart(self):
        self.replies, self.choices, self.answers = 0, 0, cycle(["", "exit"])

    def answer(self, prompt=""):
        return next(self.answers)

    def reply(self, request):
        self.counts["requests"] += 1
        last = str(request["messages"][-1].get("content"))[-400:]
        if re.search(r"(?i)speak|select|role", last) and (lists := re.findall(r"\['[^\]\n]+'\]", last)):
            names = re.findall(r"'([^']+)'", lists[-1])
            self.choices += 1
            return {"content": names[self.choices % len(names)]}
        rounds, step = divmod(self.replies, 4)
        self.replies += 1
        offered = request.get("functions") or [tool["function"] for tool in request.get("tools") or ()]
        if offered and step == 0:
            self.counts["calls"] += 1
            function = offered[rounds % len(offered)]
            call = {"name": function["name"], "arguments": json.dumps(example_of(function["parameters"], {}))}
            if request.get("functions"):
                return {"content": None, "function_call": call}
            identifier = f"call_{self.counts['calls']}"
            return {"content": None, "tool_calls": [{"id": identifier, "type": "function", "function": call}]}
        if (form := request.get("response_format") or {}).get("type", "text") != "text":
            return {
                "content": json.dumps(example_of(form.get("json_schema", {}).get("schema", {"type": "object"}), {}))
            }
        if step < 2:
            self.counts["code"] += 1
            return {"content": "Run this.\n```python\nprint(6 * 7)\n```"}
        return {"content": "The answer is 42." if step == 2 else "TERMINATE"}


def serve(script):
    """Start a server that speaks Chat Completions, and return its address."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            with lock:
                message = {"role": "assistant", **script.reply(request)}
            choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
            usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
            whole = {"id": "1", "object": "chat.completion", "created": 0, "model": request["model"], "usage": usage}
            if request.get("stream"):
                for call in message.get("tool_calls", ()):
                    call["index"] = 0
                chunk = {**whole, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
                kind, body = "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
            else:
                kind, body = "application/json", json.dumps({**whole, "choices": [{**choice, "message": message}]})
            self.send_response(200)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    lock, server = threading.Lock(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def configure(code, url):
    """Write a config list that has every model and tag that the notebook names, and set the keys that it reads."""
    key = "sk-" + "x" * 48
    models = dict.fromkeys(["gpt-4o", *re.findall(r"""["']((?:gpt|o\d|gemini|claude|llama)[\w.:-]*)["']""", code)])
    tags = re.findall(r"[\w.-]+", " ".join(re.findall(r"""tags["']?\s*[:=]\s*(\[[^\]]*\]|["'][^"']*)""", code)))
    entries = [{"model": model, "api_key": key, "base_url": url, "tags": tags} for model in models]
    Path("OAI_CONFIG_LIST").write_text(json.dumps(entries))
    os.environ.update(dict.fromkeys(["OPENAI_API_KEY", *re.findall(r"\b[A-Z_]+_API_KEY\b", code)], key))
    os.environ.update(OAI_CONFIG_LIST=json.dumps(entries), OPENAI_BASE_URL=url, AUTOGEN_USE_DOCKER="0")


def run_inside(library):
    """Run notebook.ipynb, which is in the scratch folder, and write outcome.json."""
    from IPython.core.interactiveshell import InteractiveShell

    script, cells, shell = Script(), cells_of(Path("notebook.ipynb")), InteractiveShell.instance()
    configure("\n".join(cells), url := serve(script))
    builtins.input = getpass.getpass = script.answer
    shell.enable_gui = lambda gui=None: None  # `%matplotlib inline` asks for an event loop.
    error = None
    for number, cell in enumerate(cells, 1):
        if re.search(r"(?m)^\s*[!%]?\s*pip3? install", cell):
            continue
        cell = re.sub(r"""(base_url["']?\s*[:=]\s*)(["']).*?\2""", rf'\1"{url}"', cell)
        script.restart()
        result = shell.run_cell(with_changed_import(cell) if library == "covey" else cell)
        if not result.success:
            raised = result.error_before_exec or result.error_in_exec
            error = f"cell {number}: {''.join(traceback.format_exception_only(raised)).strip()[:300]}"
            break
    Path("outcome.json").write_text(json.dumps({"error": error, **script.counts}))
    sys.stdout.flush()
    os._exit(0)  # A notebook may leave threads behind.


def run_isolated(notebook, options):
    python = options.python.absolute()
    visible = ["/usr", "/bin", "/lib", "/lib64", "/etc", python.parents[1], python.resolve().parents[1]]
    visible.append(Path(__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "notebook.ipynb").write_bytes(notebook.read_bytes())
        command = ["bwrap", "--unshare-all", "--die-with-parent", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        command += [part for path in visible for part in ("--ro-bind-try", path, path)]
        for folder in python.parents[1].glob("lib/*/site-packages/autogen/extensions"):
            command += ["--tmpfs", folder]  # AutoGen's default work_dir is inside its own package.
        command += ["--bind", scratch, "/scratch", "--chdir", "/scratch", "--clearenv"]
        for name, value in {"PATH": f"{python.parent}:/usr/bin:/bin", "HOME": "/scratch", "MPLBACKEND": "agg"}.items():
            command += ["--setenv", name, value]
        command += [python, Path(__file__).resolve(), ".", "--inside", "--library", options.library]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS)
        except subprocess.TimeoutExpired:
            return {"error": f"still running after {SECONDS} seconds"}
        if options.show:
            sys.stdout.buffer.write(done.stdout + done.stderr)
        if not (outcome := Path(scratch, "outcome.json")).exists():
            return {"error": f"the process ended: {done.stderr[-300:].decode(errors='replace')}"}
        return json.loads(outcome.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--library", choices=["covey", "autogen"], default="covey")
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    parser.add_argument("--report", type=Path, help="write each notebook's outcome here")
    parser.add_argument("--among", type=Path, help="run only the notebooks that finished in this report")
    parser.add_argument("--only", default="", help="run only the notebooks whose path matches this pattern")
    parser.add_argument("--jobs", type=int, choices=[1, 2], default=2)
    parser.add_argument("--list", action="store_true", help="print the sample, and run nothing")
    parser.add_argument("--show", action="store_true", help="print what the notebooks print")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        run_inside(options.library)
    found = sorted(path for top in ("notebook", "website") for path in (options.folder / top).rglob("*.ipynb"))
    sample = [str(path.relative_to(options.folder)) for path in found if needs_only_a_model(path)]
    print(f"{len(sample)} of {len(found)} notebooks need only a model")
    if options.among:
        sample = [name for name, outcome in json.loads(options.among.read_text()).items() if not outcome["error"]]
    sample = [name for name in sample if re.search(options.only, name)]
    if options.list:
        print(*sample, sep="\n")
        return
    outcomes = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        running = pool.map(lambda name: run_isolated(options.folder / name, options), sample)
        for name, outcome in zip(sample, running, strict=True):
            outcomes[name] = outcome
            print(f"{name}: {outcome['error'] or 'finished'}", flush=True)
    totals = {key: sum(each.get(key, 0) for each in outcomes.values()) for key in ("requests", "calls", "code")}
    print(f"{sum(not each['error'] for each in outcomes.values())} of {len(outcomes)} finished. The model: {totals}")
    if options.report:
        options.report.write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main()
