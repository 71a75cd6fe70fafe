"""Config lists, and the module paths and names of AutoGen."""

import json

import pytest

from covey import DefinitionError, Usage
from covey import classic as autogen
from covey.testing import Reply, ToolCall
from support.classic import user
from support.providers import Failure, Provider

HELLO = [{"role": "user", "content": "Hi"}]


def test_the_config_list_falls_back_and_the_cost_names_who_answered():
    with Provider([Failure(401), Reply("Hi", usage=Usage(input_tokens=1000, output_tokens=500))]) as server:
        entries = [{"model": "first"}, {"model": "second", "price": [0.5, 1]}]
        config = {"config_list": entries, "base_url": server.url, "api_key": server.key}
        result = user().initiate_chat(autogen.AssistantAgent("a", llm_config=config), message="Go.", max_turns=1)
    assert result.cost["usage_excluding_cached_inference"] == {
        "total_cost": 1.0,
        "second": {"cost": 1.0, "prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500},
    }


def test_a_cache_seed_replays_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Provider(["one", "two", "three"]) as server:
        config = {"model": "m", "base_url": server.url, "api_key": server.key}
        agents = [autogen.AssistantAgent("a", llm_config={**config, "cache_seed": seed}) for seed in (1, 1, 2, None)]
        answers = [agent.generate_reply([{"role": "user", "content": "Hi"}]) for agent in agents]
    assert answers == ["one", "one", "two", "three"]


def test_a_config_list_is_read_from_a_file_or_a_variable_and_filtered(tmp_path, monkeypatch):
    entries = [{"model": "a", "tags": ["cheap"]}, {"model": "b"}]
    (tmp_path / "LIST").write_text(json.dumps(entries), encoding="utf-8-sig")
    assert autogen.config_list_from_json("LIST", str(tmp_path), {"tags": ["cheap"]}) == entries[:1]
    for value in (json.dumps(entries), str(tmp_path / "LIST")):
        monkeypatch.setenv("LIST", value)
        assert autogen.config_list_from_json("LIST", filter_dict={"model": {"b"}}) == entries[1:]
    with pytest.raises(FileNotFoundError, match="ABSENT"):
        autogen.config_list_from_json("ABSENT", str(tmp_path))


def test_entries_may_differ_in_max_tokens_and_quote_their_numbers():
    with Provider([Failure(401), Failure(401), "Hi"]) as server:
        entries = [{"model": "a", "max_tokens": "1500", "temperature": "0.5", "timeout": "30"}, {"model": "b"}]
        entries.append({"model": "c", "max_tokens": 20, "price": ["0.1", "0.2"], "stream": "false"})
        config = autogen.LLMConfig(*entries, base_url=server.url, api_key=server.key)
        assert autogen.AssistantAgent("a", llm_config=config).generate_reply(HELLO) == "Hi"
    sent = [(request.max_tokens, request.body.get("temperature")) for request in server.requests]
    assert (sent[0], sent[2]) == ((1500, 0.5), (20, None))
    assert sent[1][0] >= 4096


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("max_tokens", "1.500"),
        ("max_tokens", 1.5),
        ("max_tokens", True),
        ("max_tokens", "0"),
        ("temperature", "0,5"),
        ("timeout", "nan"),
        ("temperature", float("inf")),
        ("timeout", "30s"),
        ("price", "0.1"),
        ("stream", "no"),
    ],
)
def test_a_value_that_is_not_plainly_a_number_is_refused_by_its_key(key, value):
    with pytest.raises(DefinitionError, match=key):
        autogen.AssistantAgent("a", llm_config={"config_list": [{"model": "m", key: value}]})


def test_a_config_list_is_read_in_any_unicode_encoding_and_never_guessed_at(tmp_path):
    path, entries = tmp_path / "LIST", [{"model": "m", "tags": ["blå"]}]
    text = json.dumps(entries, ensure_ascii=False)
    path.write_text(text, encoding="utf-16")
    assert autogen.LLMConfig.from_json(path=path).config_list == entries
    for data, reason in ((text.encode("cp1252"), "UTF-8"), (b'[{"model": "a", "model": "b"}]', '"model" 2 times')):
        path.write_bytes(data)
        with pytest.raises(DefinitionError, match=reason):
            autogen.config_list_from_json(str(path))


def test_an_llm_config_serves_the_agents_made_in_its_block_and_prints_no_key():
    config = autogen.LLMConfig(api_type="openai", model="m", api_key="secret", temperature=0)
    with config:
        inside, proxy = autogen.AssistantAgent("inside"), user()
    inside.register_for_llm(name="ping")(lambda: "pong")
    assert (inside.llm_config.config_list[0].model, proxy.llm_config) == ("m", False)
    assert autogen.AssistantAgent("outside").llm_config is False
    assert "tools" not in config
    assert "secret" not in f"{config} {inside.llm_config}"


def test_request_fields_reach_anthropic_in_its_own_form():
    with Provider([Reply(calls=[ToolCall("ping", {})])]) as server:
        entry = {"model": "m", "api_type": "anthropic", "api_key": server.key, "stop": "END", "tool_choice": "required"}
        entry["base_url"] = server.env["ANTHROPIC_BASE_URL"]
        agent = autogen.AssistantAgent("a", llm_config=autogen.LLMConfig(entry, parallel_tool_calls=False))
        agent.register_for_llm(name="ping", api_style="function")(lambda: "pong")
        assert agent.generate_reply(HELLO)["function_call"] == {"name": "ping", "arguments": "{}"}
    body = server.requests[0].body
    assert (body["stop_sequences"], body["tool_choice"]) == (
        ["END"],
        {"type": "any", "disable_parallel_tool_use": True},
    )


def test_usage_is_counted_for_each_agent_until_it_is_reset(capsys):
    with Provider(lambda request: Reply("Hi", usage=Usage(input_tokens=10, output_tokens=5))) as server:
        config = {"model": "m", "base_url": server.url, "api_key": server.key, "price": [100, 200]}
        a, b = (autogen.AssistantAgent(name, llm_config=config) for name in "ab")
        a.initiate_chat(b, message="Go.", max_turns=2, silent=True)
    assert [agent.get_actual_usage()["total_cost"] for agent in (a, b)] == [2, 4]
    assert autogen.gather_usage_summary([a, b, user()])["usage_including_cached_inference"]["m"]["total_tokens"] == 45
    b.print_usage_summary("actual")
    assert "m: $4.00000 for 20 prompt tokens" in capsys.readouterr().out
    b.reset()
    assert b.get_total_usage() is None


def test_autogens_module_paths_lead_to_the_same_classes():
    from covey.classic.agentchat.group.patterns.auto import AutoPattern
    from covey.classic.oai.client import OpenAIWrapper

    assert autogen.agentchat.groupchat.GroupChat is autogen.GroupChat
    assert (AutoPattern, OpenAIWrapper) == (autogen.agentchat.group.AutoPattern, autogen.OpenAIWrapper)


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from covey.classic import initiate_swarm_chat", "initiate_group_chat"),
        ("from covey.classic.agentchat.contrib.retrieve_user_proxy_agent import Anything", "covey.memory"),
        ("from covey.classic.agentchat.group import RegexGuardrail", "guards"),
        ("from covey.classic.coding.jupyter import JupyterCodeExecutor", "LocalCommandLineCodeExecutor"),
        ("from covey import classic; classic.runtime_logging.start()", "runtime="),
        ("user().register_model_client(object)", "covey.LocalModel"),
        ("from covey.classic.tools import Unheard", "autogen.tools.Unheard.*Coming from AutoGen"),
    ],
)
def test_a_name_that_is_not_supported_points_to_coveys_own(statement, advice):
    with pytest.raises((ImportError, AttributeError), match=advice):
        exec(statement)
