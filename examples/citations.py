"""Each claim needs a trusted source or two independent ones, and an answer that lacks them is sent back.

The search tool looks through three invented pages.

It needs the `local` extra, and a model that can call a tool and quote exactly. The default, SmolLM3-3B, is a download
of 6.2 GB. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import os
import sys

from covey import Agent, Budget, Guards, LocalModel
from covey.memory import Citations, Source, retriever

MODEL = os.environ.get("COVEY_MODEL") or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)
PAGES = {
    "https://forum.example/42": "I heard the bridge reopens on 3 May.",
    "https://news.example/bridge": "Engineers say that the bridge reopens on 3 May, a week early.",
    "https://city.example/tolls": "The bridge toll stays at two euros.",
}


@retriever
def search(query: str) -> list[Source]:
    """Search the web."""
    return [
        Source(url, text, trust="trusted" if url.startswith("https://city.example/") else "untrusted")
        for url, text in PAGES.items()
        if any(word in text.lower() for word in query.lower().split())
    ]


researcher = Agent(
    "researcher",
    model=MODEL,
    instructions=(
        "Search once, then answer in one sentence. End it with a citation for each source that agrees, in this form: "
        'The shop opens at nine [https://a.example/shop: "doors open at nine"] [https://b.example/1: "open from nine"].'
    ),
    tools=[search],
    guards=Guards(output=[Citations(policy="trusted_or_independent")], approve_after_untrusted=True),
    max_tokens=150,
    budget=Budget(model_calls=6),
    settings={"tool_choice": "required"},  # for the first call only, so that the model searches before it answers
)

if __name__ == "__main__":
    result = researcher.run_sync("When does the bridge reopen?")
    for message in result.messages:
        if message.text and message.role != "tool":
            print(f"{message.role}: {message.text}\n")
    if result.status != "completed":
        sys.exit(f"No answer passed the check. {result.error}")
    print("The last answer passed: its quotes are in the sources, and those meet the policy.")
