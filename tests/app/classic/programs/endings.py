"""Each way for a chat to end without a person."""

import autogen

llm = {"config_list": [{"model": "endings"}], "temperature": 0, "cache_seed": None}
REPLIES = ["one", "two", "three", "Good bye now", "TERMINATE", "x", "TERMINATE", "y"]


def pair(**options):
    user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False, **options)
    return user, autogen.AssistantAgent("assistant", "Help.", llm_config=llm)


user, assistant = pair(max_consecutive_auto_reply=2, default_auto_reply="Go on.")
counted = user.initiate_chat(assistant, message="Count.")
user, assistant = pair(is_termination_msg=lambda message: "bye" in message["content"])
custom = user.initiate_chat(assistant, message="Leave.")
user, assistant = pair()
default = user.initiate_chat(assistant, message="Stop.")
before_max_turns = user.initiate_chat(assistant, message="Stop soon.", max_turns=5)
before_max_turns = list(before_max_turns.chat_history)
user, assistant = pair(max_consecutive_auto_reply=0)
never = user.initiate_chat(assistant, message="Once.")
