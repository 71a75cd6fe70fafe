"""The older `functions` and `function_call`, in a chat of two, in a group, and in one reply."""

import autogen

REPLIES = [
    [["area", {"side": 3}]], [["volume", {"side": 2}]], "TERMINATE", [["volume", {"side": 3}]], "Twenty-seven.",
]  # fmt: skip

parameters = {"type": "object", "properties": {"side": {"type": "integer"}}, "required": ["side"]}
llm = {
    "config_list": [{"model": "functions"}],
    "temperature": 0,
    "functions": [{"name": "area", "description": "Of a square.", "parameters": parameters}],
}
assistant = autogen.AssistantAgent("assistant", "Measure.", llm_config=llm)


def area(side):
    assistant.update_function_signature(
        {"name": "volume", "description": "Of a cube.", "parameters": parameters}, False
    )
    assistant.update_function_signature("area", True)
    return f"{side**2}"


user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
user.register_function({"area": area, "volume": lambda side: f"{side**3}"})
history = list(user.initiate_chat(assistant, message="Measure it.").chat_history)

call = {"role": "assistant", "content": None, "function_call": {"name": "volume", "arguments": '{"side": 4}'}}
alone = user.generate_reply([call])
missing = user.execute_function({"name": "mass", "arguments": "{}"})

bystander = autogen.ConversableAgent("bystander", human_input_mode="NEVER", default_auto_reply="Not me.")
chat = autogen.GroupChat([assistant, bystander, user], [], max_round=4, speaker_selection_method="round_robin")
result = user.initiate_chat(autogen.GroupChatManager(chat), message="Once more.")
