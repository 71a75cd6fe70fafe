"""An async chat with an async tool and reply function."""

import asyncio

import autogen

llm = {"config_list": [{"model": "asynchronous"}], "temperature": 0, "cache_seed": None}
REPLIES = [[["wait", {"seconds": 0}]], "Waited.", "TERMINATE"]

assistant = autogen.AssistantAgent("assistant", "Help.", llm_config=llm)
user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)


@user.register_for_execution()
@assistant.register_for_llm(description="Wait.")
async def wait(seconds: int) -> str:
    await asyncio.sleep(seconds)
    return "awake"


async def thank(recipient, messages, sender, config):
    return messages[-1]["content"] == "Waited.", "Thanks."


user.register_reply(autogen.AssistantAgent, thank)
result = asyncio.run(user.a_initiate_chat(assistant, message="Rest."))
