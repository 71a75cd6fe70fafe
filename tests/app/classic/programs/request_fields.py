"""LLMConfig, the fields of a request, structured replies, a cache, and a client without an agent."""

import autogen
from autogen.cache import Cache
from pydantic import BaseModel

REPLIES = ['{"city": "Oslo", "people": 7}', '{"city": "Bodø", "people": 1}', [["ping", {}]], "first", "direct"]


class Town(BaseModel):
    city: str
    people: int

    def format(self):
        return f"{self.city} has {self.people}"


def ask(config):
    return autogen.ConversableAgent("a", "Answer.", llm_config=config).generate_reply(
        [{"role": "user", "content": "?"}]
    )


entries = [{"model": "unused", "tags": ["dear"]}, {"model": "request_fields", "tags": ["cheap"], "max_tokens": 77}]
structured = ask(autogen.LLMConfig(*entries, temperature=0.5, response_format=Town).where(tags="cheap"))
formatted = ask({"config_list": [{"model": "request_fields", "response_format": Town}]})

ping = {"type": "function", "function": {"name": "ping", "description": "Ping.", "parameters": {"type": "object"}}}
entry = {"model": "request_fields", "tool_choice": "required", "user": "u1", "extra_body": {"repetition_penalty": 2}}
forced = ask(autogen.LLMConfig(entry, top_p=0.5, tools=[ping], parallel_tool_calls=False))["tool_calls"]

assistant = autogen.ConversableAgent("assistant", "Answer.", llm_config=autogen.LLMConfig({"model": "request_fields"}))
user = autogen.ConversableAgent("user", human_input_mode="NEVER")
unused = assistant.get_actual_usage() is None
with Cache.disk(cache_seed=7) as cache:
    twice = [user.initiate_chat(assistant, message="Hi", max_turns=1, cache=cache).summary for _ in range(2)]
paid = autogen.gather_usage_summary([assistant, user])["usage_excluding_cached_inference"]
paid = [sorted(used) for model, used in paid.items() if model != "total_cost"]

client = autogen.OpenAIWrapper(config_list=[{"model": "request_fields"}])
response = client.create(messages=[{"role": "user", "content": "Hi"}], temperature=1)
direct = [response.choices[0].message.content, client.extract_text_or_completion_object(response)]
