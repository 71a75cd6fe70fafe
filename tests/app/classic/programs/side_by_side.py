"""Chats that wait for their prerequisites."""

import asyncio

import autogen

REPLIES = []


def echo(name):
    agent = autogen.ConversableAgent(name, human_input_mode="NEVER")
    agent.register_reply(
        autogen.ConversableAgent, lambda me, messages, sender, config: (True, f"<{messages[-1]['content']}>")
    )
    return agent


user = autogen.ConversableAgent("user", human_input_mode="NEVER")
_queue = [
    {"chat_id": 3, "prerequisites": [2, 1], "recipient": echo("c"), "message": "three", "carryover": "note"},
    {"chat_id": 1, "recipient": echo("a"), "message": "one"},
    {"chat_id": 2, "recipient": echo("b"), "message": "two"},
    {"chat_id": 4, "prerequisites": [1, 2], "recipient": echo("d"), "message": "four"},
]
_queue[3]["finished_chat_indexes_to_exclude_from_carryover"] = [1]
results = asyncio.run(user.a_initiate_chats([{**chat, "max_turns": 1} for chat in _queue]))
