"""The card by which other agents find a team. Anybody may read it, so it names no member and no tool."""

from typing import Any

from a2a import types
from a2a.utils.constants import PROTOCOL_VERSION_1_0

from covey.agents.members._member import Member
from covey.agents.models._media import IMAGES, PDF, SOUNDS

_TEXT_AND_DATA = ["text/plain", "application/json"]
INPUT_MODES = [*_TEXT_AND_DATA, "text/markdown", "text/csv", "text/html", PDF, *sorted(IMAGES), *SOUNDS]


def card_of(team: Member[Any], url: str, has_token: bool) -> types.AgentCard:
    about = team.description or f"Give {team.name} a task."
    card = types.AgentCard(
        name=team.name,
        description=about,
        version=team._run_version or "unversioned",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=PROTOCOL_VERSION_1_0)
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=INPUT_MODES,
        default_output_modes=_TEXT_AND_DATA,
        skills=[types.AgentSkill(id=team.slug, name=team.name, description=about, tags=[team.name])],
    )
    if has_token:
        card.security_schemes["token"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.append(types.SecurityRequirement(schemes={"token": types.StringList()}))
    return card
