"""The `covey` command."""

import io
import sys

from cyclopts import App

from covey.agents.members._human import printable
from covey.runtime._errors import CoveyError

COMMANDS = {
    "demo": ("_demo:demo", "Answer a message with a bank's support swarm, with no API key."),
    "run": ("_run:run", "Give a task to an agent or a team, and print its answer."),
    "serve": ("_serve:serve", "Serve a team over HTTP."),
    "ui": ("_ui:ui", "Inspect runs in a browser."),
    "eval": ("_eval:app", "Score a team on a dataset."),
    "runs": ("_runs:app", "List, show, cancel, retry, export and delete runs."),
    "conversations": ("_conversations:conversations", "List the conversations, or show one."),
    "backlog": ("_backlog:app", "Show the queued runs and stored messages, and deal with dead letters."),
    "erase": ("_erase:erase", "Erase all that is stored of a tenant, a conversation or a label."),
    "answer": ("_answer:answer", "List the questions that runs wait on, or answer one."),
    "signal": ("_signal:signal", "Send a signal to a run that waits for one."),
    "check": ("_check:check", "See whether new code fits the runs and conversations in a store."),
    "worker": ("_worker:worker", "Host agents and teams for other nodes."),
    "nodes": ("_nodes:nodes", "Show the nodes that are up, and what they host."),
    "keygen": ("_keygen:keygen", "Print a new secret."),
}
"""Each command's function, which is imported only when it is used, and its line in the help."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a model's text must not crash a terminal that cannot show it
    app = App(name="covey", help="An asynchronous actor runtime for teams of LLM agents.")
    for order, (name, (target, summary)) in enumerate(COMMANDS.items()):
        app.command(f"covey.cli.{target}", name=name, help=summary, sort_key=order)
    try:
        app(sys.argv[1:])
    except CoveyError as error:
        print(f"covey: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
