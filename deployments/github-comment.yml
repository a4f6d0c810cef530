# Keeps one comment on a pull request up to date with the verdict of github-actions.yml, also for a fork.
# Copy it to .github/workflows/ on the default branch. See docs/recipes/gate-a-pull-request.md.
# Its token can write, so never add a step that checks out or runs the pull request's code.
name: speed comment
on:
  workflow_run:
    workflows: [speed]
    types: [completed]
permissions:
  actions: read
  pull-requests: write
concurrency: speed-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}-${{ github.event.workflow_run.head_sha }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: actions/download-artifact@v6
        continue-on-error: true  # A gate that crashed left none, and the comment must say so.
        with:
          name: benchloom-verdict-${{ github.event.workflow_run.run_attempt }}
          path: ${{ runner.temp }}/untrusted
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Post the verdict
        shell: python3 -I {0}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          import itertools, json, os, re
          from pathlib import Path
          from urllib.parse import urlencode
          from urllib.request import Request, urlopen

          MARK, MOST_BYTES = "<!-- benchloom: speed -->", 60_000  # GitHub takes 65,536 characters.
          gate = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["workflow_run"]

          def api(method, path, **fields):
              url = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}"
              headers = {"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}", "Content-Type": "application/json"}
              data = json.dumps(fields).encode() if fields else None
              with urlopen(Request(url, data, headers, method=method), timeout=60) as reply:
                  return json.load(reply)

          def listed(path, **query):
              for page in itertools.count(1):
                  yield from (items := api("GET", f"{path}?{urlencode(dict(query, per_page=100, page=page))}"))
                  if len(items) < 100:
                      return

          def measured_pulls():
              """GitHub says which pull requests are at the measured commit. The artifact can only choose among them."""
              head = f"{gate['head_repository']['owner']['login']}:{gate['head_branch']}"
              pulls = listed("pulls", state="open", head=head)
              numbers = [pull["number"] for pull in pulls if pull["head"]["sha"] == gate["head_sha"]]
              return [number for number in numbers if verdict_file(number).exists()] or numbers

          def verdict_file(number):
              return Path(os.environ["RUNNER_TEMP"], "untrusted", f"verdict-{number}.md")

          def verdict(number):
              """The pull request's code wrote it. An invisible space breaks each link, image, mention and HTML tag."""
              if not (path := verdict_file(number)).is_file() or path.is_symlink():
                  return ""
              with path.open(encoding="utf-8", errors="replace") as file:
                  text = file.read(MOST_BYTES + 1)
              active = r"[@&\]]|<(?!/?(?:details|summary|br)>)|:(?=[/\\])|(?:#|gh\\?-)(?=\d)|www"
              text = re.sub(active, "\\g<0>\u200b", text, flags=re.IGNORECASE)
              if len(text.encode()) <= MOST_BYTES:
                  return text.strip()
              kept = text.encode()[:MOST_BYTES].decode(errors="ignore")
              return f"The verdict is cut short here. The job's page has it all.\n\n{kept.rsplit(chr(10), 1)[0]}"

          def post(number):
              outcome = {"success": "passed", "failure": "failed"}.get(gate["conclusion"], "did not finish")
              opening = f"[The speed check]({gate['html_url']}) **{outcome}** for {gate['head_sha']}."
              body = f"{MARK}\n{opening}\n\n{verdict(number) or 'It gave no verdict. Its log says why.'}"
              for comment in listed(f"issues/{number}/comments"):
                  if (comment["user"] or {}).get("login") == "github-actions[bot]" and comment["body"].startswith(MARK):
                      return api("PATCH", f"issues/comments/{comment['id']}", body=body)
              return api("POST", f"issues/{number}/comments", body=body)

          for number in measured_pulls():
              print(post(number)["html_url"])
