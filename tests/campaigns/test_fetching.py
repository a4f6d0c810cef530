"""Models from the hub reach the nodes before the first trial."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from commands import benchloom, local, query, write_campaign


def test_a_model_is_fetched_before_the_first_trial_and_its_commit_recorded(llama, tmp_path):
    files, commit, fetched = {path.name: path.read_bytes() for path in Path(llama).iterdir()}, "c" * 40, []
    listed = files | {"tf_model.h5": b"It is not served."}
    about = {"id": "org/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in listed]}
    tree = [{"type": "file", "path": n, "size": len(b), "oid": hashlib.sha1(b).hexdigest()} for n, b in listed.items()]

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            answer = tree if "/tree/" in self.path else about
            body = json.dumps(answer).encode() if self.path.startswith("/api/models/org/tiny") else files.get(name)
            self.send_response(200 if body else 404)
            found = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'} if body else {"X-Error-Code": "EntryNotFound"}
            for header in ({"X-Repo-Commit": commit, "Content-Length": len(body or "")} | found).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET" and body:
                fetched.append((name, any(tmp_path.glob("results/runs/*"))))
                self.wfile.write(body)

        do_GET = do_HEAD  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_OFFLINE": "0",
        }
        steps = {"infer": {"kind": "infer", "model": "org/tiny", "sequence_length": 8, "iterations": 1}}
        result = benchloom("run", write_campaign(tmp_path, steps, env=env), env=local())
        hub.shutdown()
    assert result.returncode == 0, result.stderr
    assert {name: late for name, late in fetched if name in files} == dict.fromkeys(files, False)
    assert query("results", "select inputs ->> 'model' from trials") == [(commit,)]
    pushed = "from benchloom.tasks.worker.hub import check_commits; check_commits({'org/tiny': 'earlier'})"
    refusal = subprocess.run([sys.executable, "-c", pushed], env=os.environ | env, capture_output=True, text=True)
    assert f"org/tiny is now at version {commit}, but this run began with earlier" in refusal.stderr
