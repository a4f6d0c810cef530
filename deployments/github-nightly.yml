# Measures nightly.yaml each night, keeps the runs on the branch `benchmarks`, and publishes their page on GitHub Pages.
# Copy it to .github/workflows/. requirements.txt stands for whatever installs your dependencies and Benchloom.
# See docs/recipes/keep-a-nightly-history.md.
name: nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions: {}
concurrency: nightly
env:
  PLACE: git:benchmarks

jobs:
  measure:
    # Only the default branch adds to the history.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 150
    permissions:
      contents: write
    outputs:
      page: ${{ steps.upload.outcome }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        id: install
        run: pip install --requirement requirements.txt
      - name: Pull the history
        run: benchloom pull "$PLACE"
      # Tonight's run is measured and kept even if the pull failed.
      - name: Measure
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        timeout-minutes: 120
        # With exec, the signal of a timeout reaches Benchloom, which ends the run so that it can be pushed.
        run: exec benchloom run nightly.yaml --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Push the run
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: benchloom push "$PLACE"
      # The page is made of the runs as they were pushed, with their variables hidden. If this pull fails, the last
      # page stays, because a new one would lack runs.
      - name: Write the page
        id: page
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: |
          benchloom pull "$PLACE" --results "$RUNNER_TEMP/pushed"
          benchloom report --all --results "$RUNNER_TEMP/pushed" --output "$RUNNER_TEMP/site/index.html"
      - uses: actions/upload-pages-artifact@v4
        id: upload
        if: ${{ !cancelled() && steps.page.outcome == 'success' }}
        with:
          path: ${{ runner.temp }}/site

  publish:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.page == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v4
        id: deploy
