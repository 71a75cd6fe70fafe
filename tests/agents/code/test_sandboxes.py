import asyncio
import os
import site
import socket
import sys
import uuid

import psutil
import pytest

from covey import DefinitionError
from covey.agents.code._bubblewrap import _editable_paths
from covey.code import AnySandbox, Bubblewrap, Container, SandboxUnavailable, Subprocess, read_file, write_file
from support.sandboxes import require


@pytest.fixture(params=[Bubblewrap, Subprocess, Container])
def make(request):
    return lambda **limits: require(request.param(**limits))


@pytest.fixture(params=[Bubblewrap, Container])
def isolated(request):
    return require(request.param())


@pytest.fixture
def mark():
    """A word in the command line of the processes that a test leaves behind on purpose."""
    return f"covey-test-{uuid.uuid4().hex}"


def marked(mark):
    return [process for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or ())]


def daemon(mark):
    """Code that starts a process in a session of its own, whose parent is gone, and waits until it is up."""
    sleeper = "import time; open('up', 'w'); time.sleep(100)"
    return f"""
import os, sys, time
if not os.fork():
    os.setsid()
    if not os.fork():
        os.execv(sys.executable, [sys.executable, "-c", {sleeper!r}, {mark!r}])
    os._exit(0)
while not os.path.exists("up"):
    time.sleep(0.01)
"""


async def appears(path):
    async with asyncio.timeout(60):
        while not path.exists():
            await asyncio.sleep(0.02)


async def test_code_answers_with_its_exit_code_output_and_files(make, tmp_path):
    (tmp_path / "old.txt").write_text("old")
    (tmp_path / "helper.py").write_text("NAME = 'é'")
    code = "import os, sys, helper\nos.mkdir('out')\nopen('out/new.txt', 'w').write(helper.NAME)\n"
    execution = await make().run(code + "print('a'); print('b', file=sys.stderr); sys.exit(3)", work_dir=tmp_path)
    assert (execution.exit_code, execution.output, execution.files) == (3, "a\nb\n", ("out/new.txt",))
    assert read_file(tmp_path, "out/new.txt").decode() == "é"


async def test_the_hosts_secrets_are_not_in_the_environment(make, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    execution = await make(env={"GIVEN": "yes"}).run("env", "bash")
    assert "GIVEN=yes" in execution.output
    assert "sk-secret" not in execution.output


async def test_code_that_waits_on_standard_input_reads_its_end(make):
    assert "EOFError" in (await make().run("input()")).output


async def test_code_is_stopped_at_its_timeout(make):
    execution = await make().run("trap '' TERM; echo started; sleep 100", "sh", timeout=3)
    assert (execution.exit_code, execution.stopped, execution.output) == (124, "time", "started\n")


async def test_code_that_prints_for_ever_is_stopped_and_its_output_cut(make):
    execution = await make(output=50_000).run("yes", "sh")
    assert (execution.stopped, len(execution.output)) == ("output", 50_000)
    assert "40,000 characters cut" in str(execution)


async def test_code_cannot_take_more_than_its_memory(make):
    execution = await make(memory=100 << 20).run("data = b'x' * (300 << 20)")
    assert not execution.ok
    assert "MemoryError" in execution.output or execution.exit_code == 137


@pytest.mark.parametrize("kind", [Bubblewrap, Subprocess])
async def test_memory_is_counted_over_all_processes(kind):
    code = "import os, time\nos.fork(); os.fork()\ndata = b'x' * (40 << 20)\ntime.sleep(100)"
    assert (await require(kind(memory=100 << 20)).run(code)).stopped == "memory"


@pytest.mark.parametrize("kind", [Bubblewrap, Subprocess])
async def test_code_that_keeps_forking_is_stopped(kind):
    execution = await require(kind(processes=10)).run("for n in $(seq 30); do sleep 100 & done; wait", "sh")
    assert execution.stopped == "processes"


async def test_a_file_cannot_grow_past_its_limit(make, tmp_path):
    execution = await make(file_size=1024).run("open('big', 'wb', 0).write(bytes(5000))", work_dir=tmp_path)
    assert execution.files == ("big",)
    assert (tmp_path / "big").stat().st_size == 1024


async def test_a_daemon_ends_with_the_code_that_started_it(make, mark):
    execution = await make().run(daemon(mark))
    assert (execution.ok, execution.files) == (True, ("up",))
    assert not marked(mark)


async def test_cancelling_ends_every_process(make, mark, tmp_path):
    running = asyncio.create_task(make().run(daemon(mark) + "time.sleep(100)", work_dir=tmp_path))
    await appears(tmp_path / "up")
    assert marked(mark)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not marked(mark)


@pytest.mark.parametrize("kind", [Bubblewrap, Subprocess])
async def test_killing_the_host_ends_every_process(kind, mark, tmp_path):
    require(kind())
    call = f"covey.code.{kind.__name__}().run({daemon(mark) + 'time.sleep(100)'!r}, work_dir={str(tmp_path)!r})"
    host = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        f"import asyncio, covey.code; asyncio.run({call})",
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    await appears(tmp_path / "up")
    left = marked(mark)
    host.kill()
    await host.wait()
    assert left
    assert not psutil.wait_procs(left, timeout=30)[1]


async def test_isolated_code_has_no_network(isolated):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}, 5)"
        assert (await Subprocess().run(code)).ok
        assert "ConnectionRefusedError" in (await isolated.run(code)).output


async def test_isolated_code_cannot_read_the_home_folder_or_write_outside_its_own(isolated, tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    (tmp_path / "key").write_text("private")
    script = f"cat {tmp_path}/key ../key; echo x > {tmp_path}/key; echo x > ../escaped; echo x > inside"
    execution = await isolated.run(script, "sh", work_dir=tmp_path / "work")
    assert "private" not in execution.output
    assert execution.files == ("inside",)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["key", "work"]
    assert (tmp_path / "key").read_text() == "private"


async def test_bubblewrap_shows_readable_paths_and_python_without_letting_them_change(tmp_path):
    (tmp_path / "data.csv").write_text("1,2")
    code = f"""
import os, pydantic
print(open({str(tmp_path / "data.csv")!r}).read())
print([os.access(path, os.W_OK) for path in ({str(tmp_path)!r}, pydantic.__file__, "/", "/usr", "/dev", "/code", ".")])
"""
    execution = await require(Bubblewrap(readable=[tmp_path])).run(code)
    assert execution.output == f"1,2\n{[False] * 6 + [True]}\n"


async def test_a_work_folder_that_holds_the_home_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    with pytest.raises(DefinitionError, match="holds your home folder"):
        await require(Bubblewrap()).run("pass", work_dir=tmp_path)


async def test_links_and_pipes_that_code_leaves_do_not_trick_the_host(tmp_path):
    work, secret = tmp_path / "work", tmp_path / "secret"
    secret.write_text("private")
    script = f"""
ln -s {secret} link; ln -s {tmp_path} folder; ln -s . loop; mkfifo pipe; touch $'odd\\nname\\xff'
echo 'raise SystemExit("imported by the host")' | tee psutil.py json.py
"""
    sandbox = require(Bubblewrap())
    execution = await sandbox.run(script, "sh", work_dir=work)
    assert execution.files == ("json.py", "odd\nname\ufffd", "psutil.py")
    assert '"odd\\nname\ufffd"' in str(execution)
    for name in ("link", "folder/secret", "pipe", "../secret", str(secret)):
        with pytest.raises(OSError):
            read_file(work, name)
    with pytest.raises(OSError):
        write_file(work, "folder/secret", b"changed")
    write_file(work, "link", b"changed")
    write_file(work, "pipe", b"changed")
    assert (secret.read_text(), read_file(work, "link")) == ("private", b"changed")
    assert (await sandbox.run("echo again", "sh", work_dir=work)).output == "again\n"


def test_a_file_over_the_limit_is_not_read(tmp_path):
    write_file(tmp_path, "deep/big", bytes(11))
    with pytest.raises(OSError, match="larger than 10 bytes"):
        read_file(tmp_path, "deep/big", limit=10)


async def test_with_no_sandbox_the_default_refuses_and_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match=r'(?s)apt install bubblewrap.*podman.*sandbox="subprocess"'):
        await AnySandbox().run("open('ran', 'w')", work_dir=tmp_path)
    assert not (tmp_path / "ran").exists()


async def test_bad_settings_are_named():
    with pytest.raises(DefinitionError, match="memory must be a whole number"):
        Subprocess(memory="1g")
    with pytest.raises(DefinitionError, match='"ruby" cannot be run'):
        await Subprocess().run("puts 1", "ruby")
    with pytest.raises(DefinitionError, match="timeout must be"):
        await Subprocess().run("pass", timeout=0)


async def test_a_container_is_asked_for_with_its_limits_and_removed_after_a_timeout(tmp_path, monkeypatch):
    """The engine is a stand-in that writes down what it is asked."""
    engine = tmp_path / "docker"
    engine.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n[ "$1" != run ] || exec /bin/sleep 100\n')
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    execution = await AnySandbox(memory=1000).run("pass", work_dir=tmp_path / "a,b", timeout=3)
    *_, run, remove = (line.split() for line in (tmp_path / "asked").read_text().splitlines())
    assert execution.stopped == "time"
    assert {"--network=none", "--read-only", "--memory=1000", f"--name={remove[-1]}"} <= set(run)
    assert f'--mount=type=bind,"source={tmp_path}/a,b",target=/workspace' in run
    assert remove[:2] == ["rm", "--force"]


def test_bubblewrap_skips_a_pth_file_that_cannot_be_read(tmp_path, monkeypatch):
    (tmp_path / "dangling.pth").symlink_to("gone")
    (tmp_path / "folder.pth").mkdir()
    (tmp_path / "project.pth").write_text(f"{tmp_path}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(tmp_path)])
    assert _editable_paths.__wrapped__() == [str(tmp_path)]
