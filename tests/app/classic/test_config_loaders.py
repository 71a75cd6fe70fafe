"""Config lists that are made of keys in files and in environment variables."""

import os
import sys

import pytest

from covey import DefinitionError
from covey import classic as autogen
from support.providers import Provider


@pytest.fixture(autouse=True)
def no_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if "OPENAI" not in name})


def test_each_key_that_is_not_blank_gets_its_own_url():
    assert autogen.get_config_list(["a", " ", "c"], ["A", "B", "C"], api_version="1") == [
        {"api_key": "a", "base_url": "A", "api_version": "1"},
        {"api_key": "c", "base_url": "C", "api_version": "1"},
    ]


def test_key_files_come_before_variables_and_openai_before_azure(tmp_path):
    os.environ.update(OPENAI_API_KEY="old", AZURE_OPENAI_API_KEY="z", AZURE_OPENAI_API_BASE="Z")
    (tmp_path / "key_openai.txt").write_text("a\nb\n")
    azure = {"api_key": "z", "base_url": "Z", "api_type": "azure", "api_version": "2024-02-01"}
    assert autogen.config_list_openai_aoai() == [{"api_key": "a"}, {"api_key": "b"}, azure]
    assert autogen.config_list_from_models(exclude="openai", model_list=["m", "n"]) == [
        {**azure, "model": "m"},
        {**azure, "model": "n"},
    ]


def test_an_agent_answers_with_the_key_and_url_of_a_dotenv_file(tmp_path):
    with Provider(["Hello"]) as server:
        (tmp_path / ".env").write_text(f"MY_KEY={server.key}\nMY_URL={server.url}\n")
        models = {"m": {"api_key_env_var": "MY_KEY", "base_url": "MY_URL"}}
        entries = autogen.config_list_from_dotenv(model_api_key_map=models, filter_dict={"model": {"m"}})
        agent = autogen.AssistantAgent("a", llm_config={"config_list": entries})
        assert agent.generate_reply([{"role": "user", "content": "Hi"}]) == "Hello"


def test_a_missing_dotenv_file_and_a_model_without_a_key_are_warned_of():
    os.environ["OPENAI_API_KEY"] = "a"
    with pytest.warns(UserWarning, match="absent.env"), pytest.warns(UserWarning, match="left out.*: m"):
        entries = autogen.config_list_from_dotenv("absent.env", {"m": "NO_SUCH_KEY"})
    assert entries == [{"api_key": "a", "model": "gpt-4"}, {"api_key": "a", "model": "gpt-3.5-turbo"}]


def test_without_python_dotenv_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dotenv", None)
    with pytest.raises(ImportError, match="pip install python-dotenv"):
        autogen.config_list_from_dotenv()


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        (lambda: autogen.get_config_list("secret"), "lists of strings"),
        (lambda: autogen.get_config_list(["secret", None]), "not set"),
        (lambda: autogen.get_config_list(["secret"], ["A", "B"]), "2 base URLs"),
        (lambda: autogen.config_list_openai_aoai(exclude="azure"), "aoai"),
        (lambda: autogen.config_list_from_models(model_list="m"), "must be a list"),
        (lambda: autogen.config_list_from_dotenv(model_api_key_map={"m": {"api_key": "secret"}}), "api_key_env_var"),
    ],
)
def test_bad_input_is_refused_without_showing_a_key(load, cause):
    with pytest.raises(DefinitionError, match=cause) as raised:
        load()
    assert "secret" not in str(raised.value)
