"""An agent is shown its skills by description, reads them on demand, and runs their scripts in a sandbox."""

import json
import re
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pytest

from covey import Agent, Approve, DefinitionError, Runtime, Skills, TeamFileError, Workspace, load_team, save_team
from covey.code import Bubblewrap, SandboxUnavailable, Subprocess
from covey.testing import ScriptedModel, ToolCall
from support.long_work import call, playing
from support.sandboxes import require
from support.scripts import Listener, calls_then_reports

TEA = "---\nname: tea\ndescription: Brews thé.\n---\n\nWarm the pot.\n\n---\nThen pour.\n"
ECHO = "import json, sys\nprint(json.dumps(sys.argv[1:]))"


@dataclass(frozen=True, kw_only=True)
class Missing(Subprocess):
    def check(self):
        raise SandboxUnavailable("There is none here.")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def tea(folder, files=(), sandbox="subprocess", **options):
    write(folder / "tea", {"SKILL.md": TEA, **dict(files)})
    return Skills(folder, sandbox=sandbox, **options)


def caller(skills, tool, **arguments):
    return Agent("a", model=calls_then_reports(ToolCall(tool, {"skill": "tea"} | arguments)), tools=[skills])


async def use(skills, tool, **arguments):
    return (await caller(skills, tool, **arguments).run("go")).output


@pytest.fixture(params=[Subprocess, Bubblewrap])
def sandbox(request):
    return require(request.param())


async def test_only_names_and_descriptions_are_shown_until_a_skill_is_read(tmp_path):
    write(tmp_path / "more", {"SKILL.md": "---\nname: 007\ndescription: >\n  Spies\n  quietly.\nx: [1]\n---"})
    write(tmp_path / "skills", {"tea/SKILL.md": TEA, "tea/notes/green.md": "80 degrees", "other/a.md": ""})
    skills, model = Skills(tmp_path / "skills", tmp_path / "more", sandbox=Missing()), Listener(["hello"])
    await Agent("a", model=model, instructions="Be brief.", tools=[skills]).run("go")
    shown = model.heard[0][0].text
    assert shown.startswith("Be brief.") and shown.endswith("\n- 007: Spies quietly.\n- tea: Brews thé.")
    assert [each.name for each in await skills.tools()] == ["read_skill", "read_skill_file"]
    read = await use(skills, "read_skill")
    assert read.startswith("Warm the pot.\n\n---\nThen pour.") and read.endswith("\nnotes/green.md")
    assert await use(skills, "read_skill_file", path="./notes/green.md") == "80 degrees"
    assert 'Did you mean "tea"?' in await use(skills, "read_skill", skill="teas")


async def test_a_long_file_is_read_whole_in_parts(tmp_path):
    text = " ".join(map(str, range(9000)))
    skills = tea(tmp_path, {"long.txt": text})
    parts = [await use(skills, "read_skill_file", path="long.txt", part=part) for part in range(5)]
    assert "".join(part.partition("\n[This is part")[0] for part in parts[1:4]) == text
    assert "part=2" in parts[1] and "the last is 3" in parts[0] and "the last is 3" in parts[4]


async def test_a_file_that_is_not_text_is_refused_with_the_reason(tmp_path):
    skills = tea(tmp_path, {"cup.png": bytes(range(256))})
    assert "not text" in await use(skills, "read_skill_file", path="cup.png")


@pytest.mark.parametrize("path", ["../secret.py", "{}/secret.py", "link.py", "up/secret.py", ".hidden.py", "swap.py"])
async def test_no_path_leaves_the_skills_folder(tmp_path, path):
    write(tmp_path, {"secret.py": "print('classified')", "tea/.hidden.py": "print('classified')"})
    (tmp_path / "tea/link.py").symlink_to(tmp_path / "secret.py")
    (tmp_path / "tea/up").symlink_to(tmp_path)
    skills, path = tea(tmp_path, {"swap.py": ""}), path.format(tmp_path)
    (tmp_path / "tea/link.py").rename(tmp_path / "tea/swap.py")
    for agent in (caller(skills, "read_skill_file", path=path), caller(skills, "run_skill_script", script=path)):
        result = (await agent.run("go")).messages[-2]
        assert result.is_error and "classified" not in result.text


async def test_a_skills_folder_may_be_a_link_but_not_its_main_file(tmp_path):
    write(tmp_path, {"elsewhere/SKILL.md": TEA, "skills/readme.md": "", "linked/readme.md": ""})
    (tmp_path / "skills/tea").symlink_to(tmp_path / "elsewhere")
    assert "Warm the pot." in await use(Skills(tmp_path / "skills"), "read_skill")
    (tmp_path / "linked/SKILL.md").symlink_to(tmp_path / "elsewhere/SKILL.md")
    with pytest.raises(DefinitionError, match="It is a link"):
        Skills(tmp_path / "linked")


@pytest.mark.parametrize("script", ["scripts/echo.py", "scripts/echo.sh", "scripts/echo"])
async def test_arguments_reach_a_script_as_they_were_written(tmp_path, sandbox, script):
    shell = '#!/usr/bin/env bash\nexec "$(dirname "$0")/echo.py" "$@"'
    files = {"scripts/echo.py": f"#!/usr/bin/env python3\n{ECHO}", "scripts/echo.sh": shell, "scripts/echo": shell}
    arguments = ["two words", "$(echo a); `echo b`", "'\"\\\n", "*", "", "-c", "{0}", "茶"]
    report = await use(tea(tmp_path, files, sandbox), "run_skill_script", script=script, arguments=arguments)
    assert report == f"Exit code: 0\nOutput:\n{json.dumps(arguments)}\n"


async def test_a_script_works_in_a_fresh_folder_on_a_copy_of_its_skill(tmp_path, sandbox):
    script = """
import os
from scripts.helper import KIND
print(KIND, os.listdir(), sorted(os.listdir(".skills/tea")), open(".skills/tea/kind.txt").read())
for name in ("made.txt", ".skills/tea/kind.txt"):
    open(name, "w").write("black")
"""
    files = {"scripts/brew.py": script, "scripts/helper.py": "KIND = 'tea'", "kind.txt": "green", ".env": "KEY=1"}
    skills = tea(tmp_path, files, sandbox)
    reports = {await use(skills, "run_skill_script", script="scripts/brew.py") for _ in range(2)}
    printed = "tea ['.skills'] ['SKILL.md', 'kind.txt', 'scripts'] green"
    assert reports == {f'Exit code: 0\nFiles: "made.txt"\nOutput:\n{printed}\n'}


async def test_the_model_is_told_why_a_script_failed_or_did_not_run(tmp_path):
    files = {"fail.sh": "echo cold; exit 3", "spin.py": "while True: pass", "app.js": ""}
    skills = tea(tmp_path, files)
    assert await use(skills, "run_skill_script", script="fail.sh") == "Exit code: 3\nOutput:\ncold\n"
    assert "no Python or shell script" in await use(skills, "run_skill_script", script="app.js")
    for argument in ("a\0b", "x" * 100_000):
        assert "Arguments may have" in await use(skills, "run_skill_script", script="fail.sh", arguments=[argument])
    assert "limit on time" in await use(
        tea(tmp_path, timeout=timedelta(seconds=0.2)), "run_skill_script", script="spin.py"
    )


async def test_a_script_waits_for_approval_and_reading_does_not(tmp_path):
    skills = tea(tmp_path, {"echo.py": ECHO}, approval=lambda arguments: "hot" in arguments)
    assert "Warm" in await use(skills, "read_skill") and "[]" in await use(skills, "run_skill_script", script="echo.py")
    agent = caller(skills, "run_skill_script", script="echo.py", arguments=["hot"])
    async with Runtime() as runtime:
        waiting = await agent.run("go", runtime=runtime)
        result = await agent.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
    assert '["hot"]' in result.output


async def test_scripts_with_no_sandbox_fail_the_run_before_a_model_is_called(tmp_path):
    result = await Agent("a", model=ScriptedModel([]), tools=[tea(tmp_path, {"a.py": ""}, Missing())]).run("go")
    assert (type(result.error), result.usage.model_calls) == (SandboxUnavailable, 0)


@pytest.mark.parametrize(
    "saved",
    [
        TEA.replace("\n", "\r\n").encode("utf-8-sig"),
        TEA.replace("\n", "\r").encode("cp1252"),
        TEA.encode("utf-16"),
        f"\n{TEA}".replace("---\nname", "--- \nname").replace(".\n---", ".\n---  ").encode(),
    ],
)
@pytest.mark.filterwarnings("ignore::UnicodeWarning")
async def test_a_file_as_editors_save_it_reads_like_a_clean_one(tmp_path, saved):
    skills, model = Skills(write(tmp_path, {"SKILL.md": saved})), Listener(["hello"])
    await Agent("a", model=model, tools=[skills]).run("go")
    assert model.heard[0][0].text.endswith("- tea: Brews thé.")
    assert await use(skills, "read_skill") == "Warm the pot.\n\n---\nThen pour."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no front matter"),
        ("# Tea\n---\nname: tea\n---", "no front matter"),
        ("---\nname: tea\n", "never closed"),
        ("---\n---", "no fields"),
        ("---\nname: tea\n---", 'no "description"'),
        ("---\nName: tea\n---", '"name" in place of "Name"'),
        ("---\nname: tea\ndescription:\n---", "description has 0 characters"),
        ("---\nname: tea\ndescription: [a, b]\n---", "must be text"),
        ("---\nname: tea\ndescription: Use when: thirsty\n---", "line 3.*Put quotes"),
        ("---\nname: tea\ndescription:\xa0Brews.\nx: y\n---", "no-break spaces"),
        ("---\nname: tea\nname: pot\n---", 'second "name" at line 3'),
        (f"---\nname: tea\ndescription: {'x' * 4097}\n---", "1 to 4,096"),
        (f"---\nname: {'[' * 5000}\n---", "nested too deeply"),
        *((f"---\nname: {name}\ndescription: x\n---", "lower-case") for name in ("Tea", "../up", "a--b", "a-", "a b")),
        (bytes(range(256)), "UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_fault_is_named_with_its_file(tmp_path, text, cause):
    with pytest.raises(DefinitionError, match=f"{re.escape(str(tmp_path / 'tea/SKILL.md'))}: .*{cause}"):
        Skills(write(tmp_path, {"tea/SKILL.md": text}))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "cannot read the folder"),
        ({"deep/tea/SKILL.md": TEA}, "no skill in"),
        ({"tea/skill.md": TEA}, "Rename it"),
        ({"a/SKILL.md": TEA, "b/SKILL.md": TEA}, '"tea" is taken'),
        ({"SKILL.md": TEA} | {f"{n}.txt": "" for n in range(2000)}, "2,000 files"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tmp_path, files, cause):
    with pytest.raises(DefinitionError, match=cause):
        Skills(write(tmp_path / "skills", files))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(DefinitionError, match='"yaml" extra'):
        tea(tmp_path)


def test_a_team_file_holds_skills_by_import_path(tmp_path, monkeypatch):
    agent = Agent("a", model="openai:m", tools=[skills := tea(tmp_path)])
    with pytest.raises(TeamFileError, match='tools of "a": Skills has no import path'):
        save_team(agent, tmp_path / "team.yaml")
    monkeypatch.setattr(sys.modules[__name__], "KITCHEN", skills, raising=False)
    save_team(agent, tmp_path / "team.yaml")
    assert load_team(tmp_path / "team.yaml", trust=True).toolsets == (skills,)


async def test_the_manuals_skill_works(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "long-work.md").read_text().partition("## Teach the agent skills")[2]
    main, script, _ = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    skills = Skills(write(tmp_path, {"SKILL.md": main, "scripts/count.py": script}), sandbox="subprocess")
    call = {"skill": "word-count", "script": "scripts/count.py", "arguments": ["to be or not to be"]}
    assert (await use(skills, "run_skill_script", **call)).endswith("6\n")


async def test_a_script_works_on_the_runs_files_and_the_skill_is_not_stored_with_them(tmp_path, sandbox):
    script = "open('loud', 'w').write(open('note').read().upper())\nopen('.skills/tea/cache', 'w')"
    steps = call("write_file", path="note", text="tea"), call("run_skill_script", skill="tea", script="shout.py")
    agent = Agent("a", model=playing(*steps), tools=[Workspace(), tea(tmp_path, {"shout.py": script}, sandbox)])
    assert (await agent.run("go")).files == {"loud": b"TEA", "note": b"tea"}


async def test_a_shell_script_saved_on_windows_runs(tmp_path, sandbox):
    skills = tea(tmp_path, {"pour.sh": "echo warm\r\necho pour\r\n"}, sandbox)
    assert (await use(skills, "run_skill_script", script="pour.sh")).endswith("Output:\nwarm\npour\n")
