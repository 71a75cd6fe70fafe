import socket
import subprocess

import httpx2
import pytest

from support.serving import TOKEN, command, covey, environment, events_in

TEAM = "support.serving:support"


def test_a_run_outlives_the_server_that_started_it(sqlite_url):
    serve = ("serve", TEAM, "--port", "0", "--store", sqlite_url)
    with httpx2.Client(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=30) as client:
        with command(*serve, COVEY_TOKEN=TOKEN) as (_, url):
            before = events_in(
                client.post(f"{url}/v1/runs", json={"task": "refund", "run_id": "r", "stream": True}).text
            )
            assert client.get(f"{url}/v1/runs", headers={"Authorization": ""}).status_code == 401
        with command(*serve, COVEY_TOKEN=TOKEN) as (process, url):
            approval = {"question_id": before[-1]["pending"][0]["id"], "action": "approve"}
            client.post(f"{url}/v1/runs/r/answers", json=approval)
            after = events_in(client.get(f"{url}/v1/runs/r/events", headers={"Last-Event-ID": str(len(before))}).text)
            process.terminate()
            assert process.wait(30) == 0
    assert [event["seq"] for event in before + after] == list(range(1, len(before + after) + 1))
    assert after[-1]["output"] == "Result: Refunded 40 on A-1."


@pytest.mark.parametrize(
    ("arguments", "fix"), [(["--host", "0.0.0.0"], "COVEY_TOKEN"), ([], "Change --host or --port")]
)
def test_it_says_why_it_will_not_listen(arguments, fix, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = covey("serve", TEAM, "--port", str(taken.getsockname()[1]), *arguments)
        done = subprocess.run(line, capture_output=True, text=True, env=environment(), cwd=tmp_path, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert fix in done.stderr
    assert not list(tmp_path.iterdir())
