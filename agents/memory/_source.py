"""`Source`, under the name by which earlier releases stored it. A stored class is looked up in its old module."""

from covey.agents.core._source import Source, Trust, check_trust, citable

__all__ = ["Source", "Trust", "check_trust", "citable"]
