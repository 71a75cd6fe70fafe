"""A group chat is saved, resumed by new agents, and has its history cleared."""

import autogen

llm = {"config_list": [{"model": "resume"}], "temperature": 0}
REPLIES = ["A draft.", "Fine. TERMINATE", "A second draft.", "Better.", "A third."]
INPUTS = ["Shorter.", "Please clear history 1 and retry."]


def group(rounds):
    writer, critic = (
        autogen.AssistantAgent(name, f"You are the {name}.", llm_config=llm) for name in ("writer", "critic")
    )
    user = autogen.UserProxyAgent("user", code_execution_config=False)
    chat = autogen.GroupChat(
        [user, writer, critic], [], max_round=rounds, speaker_selection_method="round_robin", enable_clear_history=True
    )
    return user, writer, autogen.GroupChatManager(chat, is_termination_msg=lambda m: "TERMINATE" in m["content"])


first_user, _, first = group(9)
first_user.initiate_chat(first, message="Write.")
_saved = first.messages_to_string(first.groupchat.messages)

user, writer, manager = group(6)
last_agent, last_message = manager.resume(_saved, remove_termination_string="TERMINATE")
before = [last_agent.name, dict(last_message), list(manager.groupchat.messages), list(writer.chat_messages[manager])]
result = last_agent.initiate_chat(manager, message=last_message, clear_history=False)
chat = manager.groupchat
