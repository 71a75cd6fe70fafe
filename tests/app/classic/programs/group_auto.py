"""A model picks the speakers, and a suggested call goes to who can run it."""

import autogen

llm = {"config_list": [{"model": "group_auto"}], "temperature": 0, "cache_seed": None}
REPLIES = [
    "Planner", "Plan it.", "Next is Code_Reviewer.", "Looks fine.", "Coder or Planner", "Coder",
    [["double", {"n": 4}]], "Planner", "TERMINATE",
]  # fmt: skip

user = autogen.UserProxyAgent("User", human_input_mode="NEVER", code_execution_config=False, description="Asks.")
planner, coder, reviewer = (
    autogen.AssistantAgent(name, f"You are the {name}.", llm_config=llm)
    for name in ("Planner", "Coder", "Code_Reviewer")
)


def double(n: int) -> int:
    return 2 * n


autogen.register_function(double, caller=coder, executor=user, description="Double it.")
chat = autogen.GroupChat(
    [user, planner, coder, reviewer],
    messages=[],
    max_round=9,
    select_speaker_message_template="Roles:\n{roles}\nPick from {agentlist}.",
    select_speaker_prompt_template="Who of {agentlist} is next?",
    select_speaker_auto_multiple_template="Only one of {agentlist}.",
)
manager = autogen.GroupChatManager(chat, llm_config=llm)
result = user.initiate_chat(manager, message="Build it.")
