"""Dividing the graph into communities, so that a small change to the documents is a small change to the division."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from uuid import uuid4

from covey.agents.memory._community_table import Node

_OUTGROWN = 1.5
"""A community this many times the size of a cluster inside it has come to hold more than one subject."""


def placements(passages: Sequence[Node]) -> dict[str, str]:
    """A community for each passage that has none, and for the few others that have to move with them.

    Louvain's clusters shift all over the graph when one edge changes, and each shift would cost a summary. So they
    only decide where the new passages go, and a cluster without any changes nothing.
    """
    sizes = Counter(passage.community for passage in passages)
    placed: dict[str, str] = {}
    for cluster in _clusters(passages):
        placed |= _place(cluster, sizes)
    return placed


def _place(cluster: Sequence[Node], sizes: Mapping[str, int]) -> dict[str, str]:
    new = [passage.id for passage in cluster if not passage.community]
    if not new:
        return {}
    if 2 * len(new) > len(cluster):
        return dict.fromkeys((passage.id for passage in cluster), uuid4().hex)
    [(host, _)] = Counter(passage.community for passage in cluster if passage.community).most_common(1)
    together = [passage.id for passage in cluster if passage.community in (host, "")]
    if 2 * len(together) > len(cluster) and sizes[host] >= _OUTGROWN * len(cluster):
        return dict.fromkeys(together, uuid4().hex)
    return dict.fromkeys(new, host)


def _clusters(passages: Sequence[Node]) -> list[list[Node]]:
    """Louvain's partition of the graph that joins each passage to its entities and to its document."""
    import networkx

    linked: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for number, passage in enumerate(passages):
        for link in ("document", passage.document), *(("entity", entity) for entity in passage.entities):
            linked[link].append(number)
    # Nodes are numbers, because the order of a set of strings differs between processes, and the result would too.
    graph = networkx.empty_graph(len(passages))
    for node, numbers in enumerate(linked.values(), len(passages)):
        if len(numbers) > 1:
            graph.add_edges_from((node, number) for number in numbers)
    clusters = [
        [passages[node] for node in sorted(nodes) if node < len(passages)]
        for nodes in networkx.community.louvain_communities(graph, seed=0)
    ]
    # A summary for each passage that stands alone would cost a call and be no shorter than the passage.
    alone = [cluster[0] for cluster in clusters if len(cluster) == 1]
    return [*(cluster for cluster in clusters if len(cluster) > 1), alone]
