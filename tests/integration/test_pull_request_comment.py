"""The workflow that comments on a pull request, against a stand-in for GitHub's API."""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import pytest
from workflows import run_step, runner, step_named, workflow

BOT, HEAD = "github-actions[bot]", "a" * 40


class GitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, path = dict(parse_qsl(url.query)), url.path.removeprefix("/repos/team/code/")
        if path == "pulls":
            items = [each for each in self.server.pulls if each["head"]["label"] == query["head"]]
        else:
            items = [each for each in self.server.comments if path == f"issues/{each['issue']}/comments"]
        size = int(query["per_page"])
        self.reply(items[(int(query["page"]) - 1) * size :][:size])

    def do_POST(self):
        issue = int(re.fullmatch(r"/repos/team/code/issues/(\d+)/comments", self.path)[1])
        self.write(add_comment(self.server, issue, BOT, ""))

    def do_PATCH(self):
        self.write(self.server.comments[int(re.fullmatch(r"/repos/team/code/issues/comments/(\d+)", self.path)[1])])

    def write(self, comment):
        comment |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(comment, 422 if len(comment["body"]) > 65_536 else 200)

    def reply(self, content, status=200):
        self.send_response(status if self.headers["Authorization"] == "Bearer the-token" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


def add_comment(github, issue, login, body):
    comment = {"id": len(github.comments), "issue": issue, "user": {"login": login}, "body": body, "html_url": "url"}
    github.comments.append(comment)
    return comment


def pull(number, label="fork:fix", sha=HEAD):
    return {"number": number, "head": {"label": label, "sha": sha}}


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.pulls, server.comments = [pull(7), pull(8, "team:fix")], []
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def comment(github, tmp_path_factory):
    """Runs the workflow after a gate that left these files, and gives the bot's comments."""

    def run(files, conclusion="success", sha=HEAD):
        env = runner(folder := tmp_path_factory.mktemp("runner"))
        for name, content in files.items():
            (path := Path(env["RUNNER_TEMP"], "untrusted", name)).parent.mkdir(exist_ok=True)
            path.symlink_to(content) if isinstance(content, Path) else path.write_bytes(content)
        gate = {"head_sha": sha, "head_branch": "fix", "head_repository": {"owner": {"login": "fork"}}}
        gate |= {"conclusion": conclusion, "html_url": "https://github.example/run"}
        (folder / "event.json").write_text(json.dumps({"workflow_run": gate}))
        env |= {"GITHUB_EVENT_PATH": str(folder / "event.json"), "GITHUB_REPOSITORY": "team/code"}
        env |= {"GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}", "no_proxy": "127.0.0.1"}
        ran = run_step(step_named("comment", "comment", "Post the verdict"), env, folder, {"github.token": "the-token"})
        assert ran.returncode == 0, ran.stderr
        return [(each["issue"], each["body"]) for each in github.comments if each["user"]["login"] == BOT]

    return run


def test_one_comment_follows_the_gate_and_no_other_is_touched(github, comment):
    for _ in range(150):
        add_comment(github, 7, "someone", "<!-- benchloom: speed -->")
    table = "| a | b |\n|---|---:|\n| x\\_y | 1.5 |\n\n<details><summary>The same</summary>\n\nMore\n</details>"
    [(number, body)] = comment({"verdict-7.md": table.encode()})
    assert (number, body.endswith(f"**passed** for {HEAD}.\n\n{table}")) == (7, True)
    [(_, body)] = comment({"verdict-7.md": b"**Slower**"}, "failure")
    assert body.endswith(f"**failed** for {HEAD}.\n\n**Slower**")
    assert {each["body"] for each in github.comments[:150]} == {"<!-- benchloom: speed -->"}


@pytest.mark.parametrize(
    ("files", "conclusion", "said"),
    [({}, "failure", "failed"), ({"verdict-7.md": b""}, "failure", "failed"), ({}, "timed_out", "did not finish")],
)
def test_a_gate_that_crashed_leaves_no_green_comment(comment, files, conclusion, said):
    comment({"verdict-7.md": b"No change"})
    [(_, body)] = comment(files, conclusion)
    assert body.endswith(f"**{said}** for {HEAD}.\n\nIt gave no verdict. Its log says why.")


def test_a_gate_of_an_earlier_commit_changes_nothing(comment):
    latest = comment({"verdict-7.md": b"Slower"}, "failure")
    assert comment({"verdict-7.md": b"No change"}, sha="b" * 40) == latest


def test_the_artifact_chooses_only_among_the_pull_requests_of_the_measured_commit(github, comment):
    [(number, body)] = comment({"verdict-8.md": b"Meant for another", "json.py": b"raise SystemExit(1)"})
    assert (number, "Meant for another" in body) == (7, False)
    github.pulls.append(pull(9))  # The same branch, for another base.
    first, (number, second) = comment({"verdict-9.md": b"Slower"})
    assert (first, number, second.endswith("Slower")) == ((7, body), 9, True)


def test_the_verdict_can_neither_link_nor_mention_nor_show_a_file(comment):
    active = ["@team", "&#64;team", "](x)", "<img", "<!--", "<a ", "https://x", "www.x", "#12", "GH-12", "GH\\-12"]
    [(_, body)] = comment({"verdict-7.md": " ".join(active).encode() + b"\xff"})
    verdict = body.partition("\n\n")[2]
    assert [each for each in active if each in verdict] == []
    assert verdict.replace("\u200b", "") == " ".join(active) + "\ufffd"
    assert "no verdict" in comment({"verdict-7.md": Path(__file__)})[0][1]


@pytest.mark.parametrize("text", ["| a | row |\n" * 20_000, "@" * 59_000, "😀" * 70_000], ids=["rows", "@", "wide"])
def test_a_long_verdict_is_cut_to_what_github_takes(comment, text):
    [(_, body)] = comment({"verdict-7.md": f"**Slower** {text}".encode()}, "failure")
    assert "cut short here. The job's page has it all.\n\n**Slower**" in body
    assert 50_000 < len(body.encode()) < 65_536


def test_the_job_that_runs_the_code_cannot_write_and_the_job_that_writes_runs_no_code():
    gate, poster = workflow("actions"), workflow("comment")
    assert (gate["on"], gate["permissions"]) == ("pull_request", {"contents": "read"})
    assert poster["on"]["workflow_run"]["workflows"] == [gate["name"]]
    [download] = [step for step in poster["jobs"]["comment"]["steps"] if "uses" in step]
    assert download["uses"].startswith("actions/download-artifact@")
    uploaded = [step.get("with", {}).get("name") for step in gate["jobs"]["speed"]["steps"]]
    assert download["with"]["name"].replace("event.workflow_run.", "") in uploaded
