"""Classic AutoGen's interface on Covey's steps. Change `import autogen` to `from covey import classic as autogen`."""

from covey.classic import agentchat as agentchat
from covey.classic import cache as cache
from covey.classic import code_utils as code_utils
from covey.classic import coding
from covey.classic import events as events
from covey.classic import graph_utils as graph_utils
from covey.classic import io as io
from covey.classic import tools as tools
from covey.classic._agent import ConversableAgent, register_function
from covey.classic._chat import ChatResult
from covey.classic._chat_queue import a_initiate_chats, initiate_chats
from covey.classic._client import OpenAIWrapper
from covey.classic._config_list import LLMConfig, config_list_from_json, filter_config
from covey.classic._config_loaders import (
    config_list_from_dotenv,
    config_list_from_models,
    config_list_openai_aoai,
    get_config_list,
)
from covey.classic._context_variables import UpdateSystemMessage
from covey.classic._cost import gather_usage_summary
from covey.classic._group_chat import GroupChat, NoEligibleSpeaker
from covey.classic._manager import GroupChatManager
from covey.classic._messaging import Agent
from covey.classic._paths import as_package
from covey.classic._presets import AssistantAgent, CodeExecutorAgent, UserProxyAgent
from covey.classic.cache import Cache

__all__ = [
    "Agent",
    "AssistantAgent",
    "Cache",
    "ChatResult",
    "CodeExecutorAgent",
    "ConversableAgent",
    "GroupChat",
    "GroupChatManager",
    "LLMConfig",
    "NoEligibleSpeaker",
    "OpenAIWrapper",
    "UpdateSystemMessage",
    "UserProxyAgent",
    "a_initiate_chats",
    "coding",
    "config_list_from_dotenv",
    "config_list_from_json",
    "config_list_from_models",
    "config_list_openai_aoai",
    "filter_config",
    "gather_usage_summary",
    "get_config_list",
    "initiate_chats",
    "register_function",
]
__getattr__ = as_package(__name__)[1]

__version__ = "0.14.1"
"""The release of AutoGen whose behaviour this package follows. Programs print it, and some branch on it."""
