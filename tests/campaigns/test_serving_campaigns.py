"""`serving` with several ranks and nodes."""

from pathlib import Path

import paced_server
from commands import benchloom, local, query, write_campaign


def test_ranks_on_two_nodes_share_the_load_of_one_server(tmp_path):
    journal = tmp_path / "journal"
    server = [*paced_server.command(journal=str(journal)), "{host}"]
    common = {"kind": "serving", "model": "m", "output_tokens": 4, "warmup": 0, "ranks": 2, "server": server}
    steps = {
        "closed": common | {"nodes": 2, "concurrency": 3, "requests": 10},
        "open": common | {"rate": 50, "requests": 9},
        "dies": common | {"server": paced_server.command(fault="die", faulty=[6, 7]), "concurrency": 2},
    }
    result = benchloom("run", write_campaign(tmp_path, steps), env=local({}, {}))
    shares = (
        "select step, rank, count(*) from requests join trials using (trial_id) where not warmup and step != 'dies'"
    )
    expected = [("closed", 0, 4), ("closed", 1, 3), ("closed", 2, 3), ("open", 0, 5), ("open", 1, 4)]
    assert query("results", f"{shares} group by all order by all") == expected, result.stderr
    assert len(journal.read_text().splitlines()) == 10 + 9
    [(error, log)] = query("results", "select error, log from trials where status != 'ok'")
    assert error.startswith("Rank 0: The server died.")
    assert "it fell off the bus" in next(Path("results").glob(f"runs/*/{log}")).read_text()
    assert "TTFT p99" in result.stdout
