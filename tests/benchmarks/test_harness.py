"""The benchmarks still run, and judge their figures the right way round. No test here looks at a real timing."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="optional: the benchmarks need Linux")


def test_the_best_peer_of_each_figure_sets_its_ratio(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from report import Samples, chart, speed_tables

    def idle(*pairs):
        return Samples([{"bytes_each": size, "spawn_us": time} for size, time in pairs])

    results = {
        "ask": {
            name: Samples([{"per_s": n}]) for name, n in [("covey", 60), ("pykka", 10), ("xoscar", 5), ("floor", 90)]
        },
        "idle": {
            "covey": idle((400, 10), (900, 10), (500, 10)),
            "pykka": Samples(problem="stopped after 40 s"),
            "xoscar": idle((250, 90)),
            "autogen_core": idle((600, 40)),
        },
    }

    text = speed_tables(results)
    assert "| 60 (once) | pykka: 10 (once) | 6 | 5 | yes |" in text
    assert "| 500 (400 to 900) | xoscar: 250 (once) | 0.5 | 1 | **no** |" in text
    assert "| autogen_core: 40 (once) | 4 | 3 | yes |" in text
    assert "pykka: stopped after 40 s" in text
    assert "0.5 (xoscar)" in "".join(ElementTree.fromstring(chart(results)).itertext())


def test_growth_is_within_its_target_only_if_every_figure_is(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from report import Samples, growth_table

    def sizes(*large):
        figures = [dict(zip(("cpu_s", "disk_mb", "memory_mb"), each, strict=True)) for each in [(1, 2, 4), large]]
        return {"100": Samples(figures[:1]), "1000": Samples(figures[1:])}

    text = growth_table({"level": sizes(10, 20, 60), "steep": sizes(10, 40, 40)})
    assert "| `level` | 1 to 10: 10.0 times | 2 to 20: 10.0 times | 4 to 60: 15.0 times | yes |" in text
    assert "| `steep` | 1 to 10: 10.0 times | 2 to 40: 20.0 times | 4 to 40: 10.0 times | **no** |" in text


def test_one_command_writes_the_results(tmp_path):
    options = ["--workloads", "idle", "durable", "--peers", "--repeat", "2", "--out", tmp_path]
    subprocess.run([sys.executable, BENCHMARKS / "run.py", *options], check=True)

    assert len(json.loads((tmp_path / "speed.json").read_text())["idle"]["covey"]["repeats"]) == 2
    assert "bytes an actor" in (tmp_path / "speed.md").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "covey_agents.py concurrent 5",
        "covey_agents.py durable 5 2",
        "covey_scale.py journal 5",
        "covey_scale.py in_step 50",
        "covey_growth.py messages_with_updates 8",
    ],
)
def test_a_small_workload_passes_its_own_checks(command):
    assert json.loads(subprocess.check_output([sys.executable, *command.split()], cwd=BENCHMARKS))
