"""Secrets reach a node that lacks them, and neither the results nor Prefect nor Ray's names keep them."""

import httpx
from commands import benchloom, query, ray_api, write_campaign
from stores import everything_in

SECRETS = HANDED, IN_MATRIX, IN_SET, ROTATED = "handed-1-x9", "matrix-2-x9", "option-3-x9", "rotated-4-x9"


def test_a_run_fails_with_an_old_token_and_resumes_with_a_new_one(served, tmp_path):
    script = 'echo "$DOOR $HF_TOKEN $1" >&2; test "${DOOR%%-*}" = rotated'
    step = {"kind": "command", "run": ["sh", "-c", script, "--password", "{word}"], "matrix": {"word": [IN_MATRIX]}}
    campaign, option = write_campaign(tmp_path, {"s": step}, secrets=["DOOR"]), ["--set", f"env.HF_TOKEN={IN_SET}"]
    first = benchloom("run", campaign, *option, env=served.env | {"DOOR": HANDED})
    assert "said: [hidden] [hidden] [hidden]" in first.stderr
    second = benchloom("run", "--resume", "latest", *option, env=served.env | {"DOOR": ROTATED})
    assert query("results", "select status from trials order by attempt") == [("failed",), ("ok",)], second.stderr

    api, login = served.env["PREFECT_API_URL"], tuple(served.env["PREFECT_API_AUTH_STRING"].split(":", 1))
    prefect = "".join(
        httpx.post(f"{api}/{what}/filter", json={"sort": order}, auth=login, timeout=60).raise_for_status().text
        for what, order in (("flow_runs", "START_TIME_DESC"), ("logs", "TIMESTAMP_DESC"), ("artifacts", "CREATED_DESC"))
    )
    tasks = ray_api(served, "tasks", limit=10_000).text
    assert "env.HF_TOKEN=[hidden]" in prefect
    assert "s[word=[hidden]] #0" in tasks
    seen = [everything_in("results"), prefect, tasks, first.stdout, first.stderr, second.stdout, second.stderr]
    assert [(place, secret) for place, text in enumerate(seen) for secret in SECRETS if secret in text] == []
