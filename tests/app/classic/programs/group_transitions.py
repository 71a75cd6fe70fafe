"""Who may follow whom, and a function that chooses."""

import autogen

llm = {"config_list": [{"model": "group_transitions"}], "temperature": 0, "cache_seed": None}
REPLIES = ["c1", "b", "b1", "a1", "b1", "c1", "b", "b1", "c1", "a1"]

a, b, c = (autogen.AssistantAgent(name, f"You are {name}.", llm_config=llm) for name in "abc")
prompts = {"select_speaker_message_template": "Pick from {agentlist}.", "select_speaker_prompt_template": None}


def talk(**options):
    chat = autogen.GroupChat([a, b, c], messages=[], **prompts, **options)
    a.initiate_chat(autogen.GroupChatManager(chat, llm_config=llm), message="Begin.")
    return chat


allowed = talk(
    allowed_or_disallowed_speaker_transitions={a: [c], c: [a, b], b: [a]},
    speaker_transitions_type="allowed",
    max_round=4,
)
forbidden = talk(
    allowed_or_disallowed_speaker_transitions={a: [a, c], b: [a, b]}, speaker_transitions_type="disallowed", max_round=3
)
no_repeats = talk(allow_repeat_speaker=False, max_round=2)
by_function = talk(speaker_selection_method=lambda last, chat: [c, "round_robin", None][len(chat.messages) - 1])
