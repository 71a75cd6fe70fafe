"""The methods that programs override to show a chat in a page, or to step in, and where reply functions go."""

from autogen.agentchat.assistant_agent import AssistantAgent
from autogen.agentchat.user_proxy_agent import UserProxyAgent

llm = {"config_list": [{"model": "overrides"}], "temperature": 0}
REPLIES = [[["ping", {}]], "```sh\necho hi\n```", "TERMINATE"]
shown = []


class Shown(AssistantAgent):
    def _process_received_message(self, message, sender, silent):
        shown.append(f"{sender.name}: {self._message_to_dict(message)['content']}")
        return super()._process_received_message(message, sender, silent)


class Careful(UserProxyAgent):
    def _print_received_message(self, message, sender, skip_head=False):
        shown.append(f"printed {len(self._oai_messages[sender])}")

    def generate_init_message(self, message, **context):
        return f"{message} about {context['topic']}"

    def execute_function(self, func_call, call_id=None, verbose=False):
        succeeded, answer = super().execute_function(func_call, call_id=call_id, verbose=verbose)
        return succeeded, {**answer, "content": f"checked {answer['content']}"}

    def execute_code_blocks(self, code_blocks):
        return 1, f"refused {code_blocks}"


def note(position):
    return lambda recipient, messages, sender, config: (shown.append(f"position {position}"), None)


assistant = Shown("assistant", "Help.", llm_config=llm)
user = Careful(
    "user", human_input_mode="NEVER", code_execution_config={"use_docker": False}, function_map={"ping": lambda: "pong"}
)
for position in (7, 6, 4, 2, 1):
    user.register_reply(assistant, note(position), position)
result = user.initiate_chat(assistant, message="Tell me", topic="owls")
