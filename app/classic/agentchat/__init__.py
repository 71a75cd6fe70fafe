"""Agents and chats, as in `autogen.agentchat`."""

from covey.classic._agent import ConversableAgent, register_function
from covey.classic._chat import ChatResult
from covey.classic._chat_queue import a_initiate_chats, initiate_chats
from covey.classic._context_variables import UpdateSystemMessage
from covey.classic._cost import gather_usage_summary
from covey.classic._group_chat import GroupChat, NoEligibleSpeaker
from covey.classic._manager import GroupChatManager
from covey.classic._messaging import Agent
from covey.classic._paths import as_package
from covey.classic._presets import AssistantAgent, UserProxyAgent
from covey.classic._swarm import (
    a_initiate_group_chat,
    a_run_group_chat,
    initiate_group_chat,
    run_group_chat,
    run_group_chat_iter,
)
from covey.classic.agentchat import group as group

__all__ = [
    "Agent",
    "AssistantAgent",
    "ChatResult",
    "ConversableAgent",
    "GroupChat",
    "GroupChatManager",
    "NoEligibleSpeaker",
    "UpdateSystemMessage",
    "UserProxyAgent",
    "a_initiate_chats",
    "a_initiate_group_chat",
    "a_run_group_chat",
    "gather_usage_summary",
    "initiate_chats",
    "initiate_group_chat",
    "register_function",
    "run_group_chat",
    "run_group_chat_iter",
]
__getattr__ = as_package(__name__)[1]
