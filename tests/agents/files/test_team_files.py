import inspect
import json
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from covey import (
    Agent,
    Budget,
    Captain,
    CodeExecutor,
    CustomAgent,
    Debate,
    GroupChat,
    Guards,
    Handoff,
    Human,
    LastTokens,
    Mentorship,
    Parallel,
    Pipeline,
    Remote,
    Review,
    Router,
    Summarize,
    Swarm,
    TeamFileError,
    Until,
    load_team,
    save_team,
    tool,
)
from covey.agents.files._document import team_schema
from covey.agents.files._kinds import KINDS
from covey.captain import AgentBank, Observer, Role
from covey.testing import ScriptedModel
from support import filed
from support.every_team import PLAN
from support.filed import Ticket, anything

SCHEMA = Path(__file__).parents[3] / "docs" / "team.schema.json"
a, b, c = (Agent(name, model=filed.model) for name in "abc")
SHARED = Budget(name="tenant", usd="5.10", per="day")
TEAMS = {
    "agent": Agent(
        "no",
        description="007",
        model=["openai:one", filed.model],
        instructions="Première ligne: #1 🐦\n  indented \n\n",
        tools=[
            filed.lookup,
            filed.refund,
            tool(filed.lookup, name="find", timeout=None, approval=anything),
            a.as_tool("ask_a", budget=Budget(turns=2)),
            CodeExecutor(sandbox="bubblewrap").as_tool(),
        ],
        output=filed.Ticket,
        max_tokens=99,
        history=Summarize(900, keep=0),
        settings={"temperature": 1e-05, "stop": ["1", "no", "1e3", ""], "extra": {"on": True, "off": None}},
        budget=Budget(tokens=None, depth=2, within=SHARED),
        guards=Guards(input=[anything], retries=0),
        context_type=filed.Ticket,
    ),
    "swarm": Swarm(
        [
            Router("desk", {"a": ["hello"]}, threshold=0.5),
            Agent("x", instructions=anything, handoffs=["a", Handoff("desk", when=anything)], history=anything),
            a,
        ],
        after="a",
        history=LastTokens(50),
        sticky=False,
    ),
    "pipeline": Pipeline(
        [a, filed.echo, CustomAgent("f", anything), Remote("far", output=filed.Ticket), a], carry_task=True
    ),
    "parallel": Parallel([a, a, b], until=2),
    "group_chat": GroupChat(
        [a, CodeExecutor(work_dir="/srv/work", timeout=5), Human(when="end", ask="terminal", default="ok")],
        select=anything,
        max_turns=None,
        until=(Until("DONE", "3") & 4) | anything,
        transitions={"a": ["executor"], "executor": []},
        summary="Sum up.",
    ),
    "debate": Debate([a, b], judge=c, rounds=1),
    "vote": Debate([a, b], weights={"a": 1.5}),
    "review": Review([a, b], check=anything),
    "review with a verdict": Review([a, b], verdict=anything),
    "captain with staff": Captain(
        members=[a, Pipeline([b, c]), Remote("far")],
        specialist_models=["openai:small", ["openai:large", "anthropic:large"]],
        roles=[Role(name="judge", model="openai:large")],
        output=Ticket,
        revisions=2,
    ),
    "mentorship": Mentorship([a, b], check=c, on_lesson=anything),
    "captain": Captain(
        bank=AgentBank(fit=0.8),
        roles=[Role(name="worker", tools=["b"], examples=["do some work"])],
        tools=[b.as_tool()],
        open_tools=[],
        observer=Observer(calls=[anything], policy="Be fair."),
        plan=PLAN,
        retries=0,
    ),
}


def state(value):
    """All that a definition holds, in a form that can be compared."""
    if isinstance(value, dict):
        return {key: state(item) for key, item in value.items() if key not in ("blueprint", "_validate", "_locks")}
    if isinstance(value, list | tuple):
        return [state(item) for item in value]
    if inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value):
        return value.__qualname__
    if not type(value).__module__.startswith("covey."):
        return value if type(value).__module__ in ("builtins", "decimal", "pathlib") else type(value)
    if isinstance(value, Until) and len(value.conditions) == 1:
        return state(value.conditions[0])
    return state(
        getattr(value, "__dict__", None) or {name: getattr(value, name) for name in getattr(value, "__slots__", ())}
    )


@pytest.fixture
def file(tmp_path):
    return tmp_path / "team.yaml"


@pytest.mark.parametrize("name", TEAMS)
def test_a_team_loads_as_it_was_saved_and_its_file_fits_the_schema(name, file):
    save_team(TEAMS[name], file)
    assert state(load_team(file, trust=True)) == state(TEAMS[name])
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize("label", KINDS)
def test_every_argument_of_a_member_can_be_written_in_a_file(label):
    arguments = inspect.signature(KINDS[label].kind).parameters.keys() - {"options"}
    assert arguments <= KINDS[label].fields.keys()


def test_the_published_schema_is_current_and_refuses_a_mistake():
    fix = (
        'Write it again: python -c "import json; from covey.agents.files._document import team_schema; '
        'print(json.dumps(team_schema(), indent=1))" > docs/team.schema.json'
    )
    assert json.loads(SCHEMA.read_text()) == team_schema(), fix
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"kind": "swarm", "members": [{"name": "a", "modle": "x"}]}, team_schema())


WRITTEN = """\
# A team, as a person writes one.
kind: pipeline
members:
  - &first
    name: no          # not a boolean
    model: openai:gpt
    instructions: |
      Ré-écris: tout.
    tools:
  - <<: *first
    name: 007
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_a_file_loads_however_an_editor_saved_it(encoding, newline, file):
    file.write_text(f"---\n{WRITTEN}...\n", encoding=encoding, newline=newline)
    team = load_team(file)
    assert [(each.name, each.instructions) for each in team.members] == [
        (n, "Ré-écris: tout.\n") for n in ("no", "007")
    ]
    assert (await team.run("go", models={"*": filed.model})).output == "heard heard go"


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        ("", 0, "It is empty"),
        ("- name: a", 1, "found a list"),
        ("name: a\nmodle: x", 2, 'Did you mean "model"'),
        ("name: a\nname: b", 2, "also on line 1"),
        ("name: a\nmax_tokens: many", 2, 'a whole number, and found "many"'),
        ("name: a\n\nmax_tokens: 0", 3, "above 0"),
        ("name: a\nbudget:\n  usd: -1", 3, "usd"),
        ("name: a\ninstructions: Say: hello", 2, "in quotes"),
        ("name: a\ninstructions: {{name}}", 2, "Expected text"),
        ("name: a\nbudget:\n\tusd: 1", 3, "not tabs"),
        ("name: a\n---\nname: b", 3, "second document"),
        ("name: a\nmax_tokens: '1-2'", 2, "found the quoted text"),
        ("```yaml\nname: a\n```", 1, "backticks"),
        ("kind:\xa0agent\nname: a", 2, "no-break spaces"),
        ("version: 2\nname: a", 1, "reads version 1"),
        ("members:\n  - name: a", 1, 'no "kind"'),
        ("name: a\nkind: Swarn", 2, 'Did you mean "swarm"'),
        ("kind: swarm\nmembers:\n  - model: x", 3, 'no "name"'),
        ("kind: swarm\nmembers:\n  - name: billing\n  - name: b\n    handoffs: [biling]", 5, 'Did you mean "billing"'),
        ("name: a\ntools:\n  - lookup", 3, "module:name"),
        ("name: a\ntools:\n  - support.filed:lokup", 3, "has no attribute"),
        ("import: support.filed:lookup", 1, "not an agent or a team"),
        ("kind: captain\nroles:\n  - name: ''", 3, "at least 1 character"),
        ("name: !!python/object/apply:os.getcwd []", 1, "no tags"),
        ("&self\nkind: pipeline\nmembers: [*self]", 1, "contains itself"),
        ("name: a\ndescription: caf\udce9", 2, "Save the file as UTF-8"),
        ("name: a\ndescription: \0", 2, "control character"),
        pytest.param("name: " + "[" * 5000, 0, "nested", id="deep"),
        pytest.param("#" * 1_000_001, 0, "larger than", id="large"),
    ],
)
def test_a_mistake_is_reported_with_its_line(text, line, complaint, file):
    file.write_text(text, errors="surrogateescape")
    with pytest.raises(TeamFileError, match=complaint) as caught:
        load_team(file, trust=True)
    assert caught.value.line == line


def test_aliases_cannot_make_a_small_file_vast(file):
    levels = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    file.write_text(f"name: a\nsettings:\n  a0: &a0 x\n{levels}")
    with pytest.raises(TeamFileError, match="aliases"):
        load_team(file)


def test_nothing_is_imported_without_trust_or_from_a_file_with_a_mistake(file, tmp_path):
    (tmp_path / "beside_the_file.py").write_text("def ping() -> str: ...")
    file.write_text(text := "name: a\ntools:\n  - beside_the_file:ping\n")
    asked = []
    for trust in (False, asked.append, "no", lambda actions: "no"):
        with pytest.raises(TeamFileError, match="line 3: The file asks to: import beside_the_file:ping"):
            load_team(file, trust=trust)
    file.write_text(text + "modle: x")
    with pytest.raises(TeamFileError, match="modle"):
        load_team(file, trust=True)
    assert (asked, "beside_the_file" in sys.modules) == ([["import beside_the_file:ping"]], False)
    file.write_text(text)
    assert load_team(file, trust=lambda actions: True).tools[0].name == "ping"


@pytest.mark.parametrize(
    "field", ["sandbox: subprocess", "sandbox: SubProcess", "work_dir: out", "<<: {sandbox: 'subprocess'}"]
)
def test_running_code_outside_the_sandbox_needs_trust_too(field, file):
    file.write_text(f"kind: code_executor\n{field}")
    with pytest.raises(TeamFileError, match="line 2: The file asks to"):
        load_team(file)


@pytest.mark.parametrize(
    ("team", "complaint"),
    [
        (GroupChat([a], until=lambda ctx: True), r'until of "chat": .*lambda.* has no import path'),
        (Pipeline([Agent("x", model=ScriptedModel([]))]), 'model of "x": scripted has no import path'),
    ],
)
def test_a_team_that_cannot_be_saved_says_why_and_leaves_the_old_file(team, complaint, file):
    file.write_text("old")
    with pytest.raises(TeamFileError, match=complaint):
        save_team(team, file)
    assert (file.read_text(), list(file.parent.iterdir())) == ("old", [file])


async def test_the_example_file_runs():
    team = load_team(SCHEMA.parents[1] / "examples" / "editorial.yaml")
    assert (await team.run("go", models={"*": filed.model})).output == "heard heard go"


@pytest.mark.parametrize("kind", ["GROUP_CHAT", "GroupChat", "group-chat", "Group chat"])
def test_a_value_whose_meaning_is_plain_is_accepted_however_it_is_spelt(kind, file):
    file.write_text(f"""
        kind: {kind}
        select: Round-Robin
        max_turns: "6"
        until: "6"
        transitions: {{A: A}}
        budget: {{usd: '0.50', name: Shop, per: DAY}}
        guards: {{approve_after_untrusted: "True"}}
        members: [{{name: A, settings: {{stop: "1"}}}}]
    """)
    chat = load_team(file)
    assert (chat.select, chat.max_turns, chat.transitions) == ("round_robin", 6, {"A": ["A"]})
    assert (chat.budget, chat.guards.approve_after_untrusted) == (Budget(usd="0.5", name="Shop", per="day"), True)
    assert (chat.until.conditions, chat.members[0].settings) == (("6",), {"stop": "1"})


def test_a_file_is_not_given_the_tools_from_beside_another(tmp_path):
    for shop in ("one", "two"):
        (tmp_path / shop).mkdir()
        (tmp_path / shop / "same_name_tools.py").write_text(f"def pay() -> str: return {shop!r}")
        (tmp_path / shop / "team.yaml").write_text("name: a\ntools: [same_name_tools:pay]")
    for _ in range(2):
        assert load_team(tmp_path / "one" / "team.yaml", trust=True).tools[0].function() == "one"
    with pytest.raises(TeamFileError, match=r"line 2: .*already imported from .*one.*Rename"):
        load_team(tmp_path / "two" / "team.yaml", trust=True)


def test_a_work_dir_can_be_in_the_home_folder(file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    file.write_text("kind: code_executor\nwork_dir: ~/out")
    assert Path(load_team(file, trust=True).work_dir) == tmp_path / "home" / "out"


def test_without_its_extra_a_team_file_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "yaml", None)
    for use in (load_team, lambda path: save_team(a, path)):
        with pytest.raises(ImportError, match='needs the "yaml" extra'):
            use(tmp_path / "team.yaml")


def test_saving_over_a_file_follows_its_link_and_keeps_its_permissions(tmp_path):
    (real := tmp_path / "real.yaml").touch(0o600)
    (link := tmp_path / "link.yaml").symlink_to(real)
    save_team(a, link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert load_team(real, trust=True).name == "a"
