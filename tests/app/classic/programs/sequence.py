"""Chats in a row carry their summaries forward."""

import autogen

llm = {"config_list": [{"model": "sequence"}], "temperature": 0, "cache_seed": None}
REPLIES = ["4", "The sum is four.", "8 TERMINATE", "16"]

user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
adder, doubler, squarer = (
    autogen.AssistantAgent(name, name, llm_config=llm) for name in ("adder", "doubler", "squarer")
)
results = user.initiate_chats(
    [
        {
            "recipient": adder,
            "message": "2 + 2?",
            "max_turns": 1,
            "summary_method": "reflection_with_llm",
            "summary_args": {"summary_prompt": "Sum it up."},
        },
        {"recipient": doubler, "message": "Double it.", "max_turns": 1, "carryover": "Be brief."},
        {
            "recipient": squarer,
            "message": "And again.",
            "max_turns": 1,
            "summary_method": lambda sender, recipient, args: f"{recipient.name} is done",
        },
        {
            "recipient": user,
            "sender": adder,
            "message": "Thanks.",
            "max_turns": 1,
            "finished_chat_indexes_to_exclude_from_carryover": [0],
        },
    ]
)
