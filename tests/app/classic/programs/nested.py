"""A reply is the outcome of inner chats."""

import autogen

llm = {"config_list": [{"model": "nested"}], "temperature": 0, "cache_seed": None}
REPLIES = ["Draft one.", "Too short.", "Make it longer.", "Draft two."]

writer, critic, editor = (autogen.AssistantAgent(name, name, llm_config=llm) for name in ("writer", "critic", "editor"))
user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)


def ask_editor(recipient, messages, sender, config):
    return f"Edit this: {recipient.chat_messages_for_summary(sender)[-1]['content']}"


user.register_nested_chats(
    [{"recipient": critic, "max_turns": 1}, {"recipient": editor, "message": ask_editor, "max_turns": 1}],
    trigger=writer,
)
result = user.initiate_chat(writer, message="Write.", max_turns=2)
