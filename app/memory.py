"""Long-term memory, lessons, knowledge bases and checked citations."""

from covey.agents.memory._citations import Citations
from covey.agents.memory._entry import EmbedderChanged, Entry, Hit, UnknownEntry
from covey.agents.memory._knowledge import Community, KnowledgeBase, Passage, Relation
from covey.agents.memory._lessons import Lessons
from covey.agents.memory._memory import Memory
from covey.agents.memory._quotes import Citation, Findings
from covey.agents.memory._retriever import retrieved, retriever
from covey.agents.memory._shelf import Shelf
from covey.agents.memory._source import Source
from covey.agents.memory._sync import SyncReport

__all__ = [
    "Citation",
    "Citations",
    "Community",
    "EmbedderChanged",
    "Entry",
    "Findings",
    "Hit",
    "KnowledgeBase",
    "Lessons",
    "Memory",
    "Passage",
    "Relation",
    "Shelf",
    "Source",
    "SyncReport",
    "UnknownEntry",
    "retrieved",
    "retriever",
]
