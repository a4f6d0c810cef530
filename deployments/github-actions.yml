# Fails a pull request that makes pr.yaml slower, and shows the verdict on the job's page. github-comment.yml also posts
# it as a comment. See docs/recipes/gate-a-pull-request.md.
# Copy it to .github/workflows/. requirements.txt stands for whatever installs your dependencies and Benchloom.
name: speed
on: pull_request
permissions:
  contents: read  # This job runs the pull request's code, so it must not be able to write.
concurrency:
  group: speed-${{ github.ref }}
  cancel-in-progress: true

jobs:
  speed:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --requirement requirements.txt
      # The checkout is the pull request merged into its base, so the first parent is that base.
      - name: Compare with the base
        shell: bash  # With this, the step fails if the first command of the pipe does.
        env:
          NUMBER: ${{ github.event.number }}
        run: |
          benchloom run pr.yaml --against HEAD^1 --margin 5% --strict --format markdown |
            tee "$RUNNER_TEMP/verdict-$NUMBER.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: benchloom-verdict-${{ github.run_attempt }}
          path: ${{ runner.temp }}/verdict-*.md
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: benchloom-results
          path: results
          overwrite: true
