"""A drawing of who may speak after whom, as in `autogen.graph_utils`."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from covey.classic._messaging import Agent
from covey.classic._paths import as_package

__all__ = ["visualize_speaker_transitions_dict"]
__path__, __getattr__ = as_package(__name__)


def visualize_speaker_transitions_dict(
    speaker_transitions_dict: Mapping[Agent, Sequence[Agent]], agents: Sequence[Agent], export_path: str | None = None
) -> None:
    """Show the graph, or save it at `export_path`. As in AutoGen, networkx and matplotlib must be installed."""
    networkx, pyplot = import_module("networkx"), import_module("matplotlib.pyplot")
    graph = networkx.DiGraph()
    graph.add_nodes_from(agent.name for agent in agents)
    for speaker, followers in speaker_transitions_dict.items():
        graph.add_edges_from((speaker.name, follower.name) for follower in followers)
    networkx.draw(graph, with_labels=True)
    if export_path:
        pyplot.savefig(export_path)
    else:
        pyplot.show()
