"""The Ray actors that detokenize."""

import json
import os
import subprocess
import sys
from pathlib import Path

POOL = """
import json, os, time, ray
from pathlib import Path
from benchloom.tasks.decoding.detokenizers import Ids, detokenizers

class Tokenizer:
    def decode(self, ids, skip_special_tokens):
        if ids == [-1] or (ids == [5] and not os.path.exists(MARK)):
            open(MARK, "w").close()
            os.kill(os.getpid(), 9)
        time.sleep(0.5 if ids == [0] else 0)
        return f"text\\n{ids[0]}"

MARK = os.path.abspath("died")
ray.init(log_to_driver=False)
with detokenizers(Tokenizer(), 2) as pool:
    pool.drain()
    first = list(pool.actors)
    for sample in range(20):
        pool.submit([Ids(sample, [sample], "text")])
    seen = {"texts": [text[:2] for text in pool.drain()], "redone": pool.redone}
    seen["kept"] = [old is new for old, new in zip(first, pool.actors)]
    try:
        pool.submit([Ids(0, [-1], None)])
        pool.drain()
    except RuntimeError as error:
        Path("seen.json").write_text(json.dumps(seen | {"error": str(error)}))
"""


def test_an_actor_that_dies_is_replaced_and_its_batches_redone_but_not_for_ever(served):
    command = [sys.executable, "-c", POOL]
    result = subprocess.run(command, env=os.environ | served.env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    seen = json.loads(Path("seen.json").read_text())
    assert seen["texts"] == [[sample, f"text\n{sample}"] for sample in range(20)]
    assert seen["kept"] == [True, False]
    assert 1 <= seen["redone"] <= 4
    assert "3 detokenizers died on one batch" in seen["error"]
