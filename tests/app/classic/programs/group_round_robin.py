"""Members speak in order until the rounds run out, or one of them ends it."""

import autogen

llm = {"config_list": [{"model": "group_round_robin"}], "temperature": 0, "cache_seed": None}
REPLIES = ["b1", "c1", "a1", "b2", "a2", "TERMINATE"]

a, b, c = (autogen.AssistantAgent(name, f"You are {name}.", llm_config=llm) for name in "abc")
chat = autogen.GroupChat(agents=[a, b, c], messages=[], max_round=5, speaker_selection_method="round_robin")
manager = autogen.GroupChatManager(groupchat=chat, llm_config=False)
result = a.initiate_chat(manager, message="Begin.")
spoken = list(chat.messages)
outsider = autogen.UserProxyAgent("outsider", human_input_mode="NEVER", code_execution_config=False)
second = outsider.initiate_chat(manager, message="Again.")
