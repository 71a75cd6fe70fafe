"""A person who is always asked, and one who is asked only at the end."""

import autogen

llm = {"config_list": [{"model": "human"}], "temperature": 0, "cache_seed": None}
REPLIES = ["a", "b", "c", "TERMINATE", "d", "e", "f", "TERMINATE"]
INPUTS = ["Start.", "More.", "", "exit", "Not yet.", "", "Wrap up.", ""]

assistant = autogen.AssistantAgent("assistant", "Help.", llm_config=llm)
eager = autogen.UserProxyAgent("eager", code_execution_config=False, default_auto_reply="Fine.")
always = eager.initiate_chat(assistant)
calm = autogen.UserProxyAgent(
    "calm",
    human_input_mode="TERMINATE",
    max_consecutive_auto_reply=1,
    code_execution_config=False,
    default_auto_reply="Ok.",
)
at_end = calm.initiate_chat(assistant, message="Go.")
