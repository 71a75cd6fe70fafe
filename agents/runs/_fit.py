"""Whether a definition can go on with a stored run."""

from covey.agents.runs._initial_state import check_config
from covey.agents.runs._options import RunConfig
from covey.agents.runs._snapshot import RunSnapshot


def check_fit(config: RunConfig, snapshot: RunSnapshot) -> None:
    """Raise if the team, its members' versions or its context no longer fit the run. None of its functions runs."""
    config.member.blueprint.check_journal(snapshot.events)
    config.member.blueprint.check_versions(snapshot.events)
    check_config(config, snapshot.started)
