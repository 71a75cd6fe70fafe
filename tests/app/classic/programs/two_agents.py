"""Two models talk for a set number of turns, and then go on from there."""

import autogen

llm = {"config_list": [{"model": "two_agents"}], "temperature": 0, "cache_seed": None}
REPLIES = ["Who is there?", "Lettuce.", "Lettuce who?", "Come in. TERMINATE", "Hello again."]

ann = autogen.ConversableAgent("ann", "You tell jokes.", llm_config=llm, human_input_mode="NEVER")
bob = autogen.ConversableAgent("bob", "You listen.", llm_config=llm, human_input_mode="NEVER")
first = ann.initiate_chat(bob, message="Knock knock.", max_turns=2)
first_history = list(first.chat_history)
second = ann.initiate_chat(bob, message="Me again.", max_turns=1, clear_history=False)
third = ann.initiate_chat(
    bob, message=lambda sender, recipient, context: f"Hi {context['who']}", who="Bob", max_turns=1
)
