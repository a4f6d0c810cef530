"""The report's chart of the held-out loss."""

import pytest
from fleets import store
from report_pages import choose, chromium, opened, traces
from train_cases import learner

from benchloom._analysis.report.page import write_report

CHART = "#held-out-loss"


def test_the_loss_is_drawn_against_time_and_cost_up_to_where_it_is_no_number():
    config = {"price_per_gpu_hour": 360, "ranks": 2}
    good = learner("<b>a", {0: 3, 2: 2.4, 10: 2}, [1, 3], config=config)
    run = store(*good, *learner("b", {0: 3, 2: 50, 10: None}, config=config))
    with chromium() as browser, opened(browser, write_report(run.folder)) as page:
        lines = [(line["name"], line["x"], line["y"]) for line in traces(page, CHART)]
        assert lines == [("v=&#60;b&#62;a", [0, 4, 20], [3, 2.4, 2]), ("v=b", [0, 2], [3, 50])]
        assert "target 2.1" in page.locator(CHART).inner_text()
        choose(page, CHART, "Against cost")
        assert traces(page, CHART)[0]["x"] == pytest.approx([0, 0.8, 4])
