"""Whether an export learns in TRL what Benchloom measured, for all weights and for LoRA. Prints a table.

Each set-up also trains with a tenth of its learning rate, to show how far a wrong export would be off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import benchloom

SETUPS = {"All weights": {"learning_rate": 1e-4}, "LoRA": {"learning_rate": 1e-3, "lora": {"rank": 16}}}
LOSSES = "select value from metrics where metric in ('initial_held_out_loss', 'held_out_loss') order by metric desc"


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr)


def loss_in_trl(export: Path, steps: int, rate: float | None = None) -> float:
    model = export / f"model-{rate}"
    python(export / "train.py", "--max_steps", steps, "--output_dir", model, *["--learning_rate", rate] * bool(rate))
    return float(json.loads((model / "train_results.json").read_text())["held_out_loss"])


def compared(folder: Path, keys: dict[str, object], rate: float, steps: int) -> list[str]:
    results = ["--results", folder / "results"]
    python("-m", "benchloom", "trial", "train", *results, *(f"--set={k}={json.dumps(v)}" for k, v in keys.items()))
    python("-m", "benchloom", "export", "--to", "trl", "-o", folder / "export", *results)
    with benchloom.connect(folder / "results") as connection:
        (before,), (after,) = connection.sql(LOSSES).fetchall()
    in_trl = loss_in_trl(folder / "export", steps), loss_in_trl(folder / "export", steps, rate / 10)
    return [f"{before:.4f}", f"{after:.4f}", *(f"{loss:.4f} ({loss / after - 1:+.3%})" for loss in in_trl)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    common = {"model": options.model, "data": str(options.data.absolute()), "limit": 400, "max_length": 160}
    common |= {"held_out": 8, "evaluations": 1, "warmup": 0, "iterations": options.steps, "max_grad_norm": 1.0}
    common |= {"held_out_length": 160, "threads": options.threads}
    print("| Set-up | Before | Benchloom | TRL | TRL, at a tenth of the rate |\n|---|---:|---:|---:|---:|")
    for name, setup in SETUPS.items():
        with tempfile.TemporaryDirectory() as folder:
            cells = compared(Path(folder), common | setup, setup["learning_rate"], options.steps)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
