"""Made-up train cases, with a trial for each repeat."""

import json


def case(name, seconds=(1, 1), *, work=None, metrics=None, config=None, details=None, against=None, **row):
    """Each trial has a slow warm-up step, and a measured one that takes its share of `seconds`. For `fleets.store`."""
    work = {"samples": 4, "tokens": 100, "padded_tokens": 200, "target_tokens": 50, "flops": 1e12} | (work or {})
    step = row.pop("step", "tune")
    trial = {"case_id": f"{step}-{name}", "step": step, "kind": "train", "params": json.dumps({"v": name})}
    trial |= {"config": json.dumps({"seed": 0, "nodes": 1, "ranks": 1, "batch_size": 4} | (config or {}))}
    trial |= {"details": json.dumps(details or {}), "baseline_case_id": against and f"{step}-{against}"}
    trial |= {"attempt": 0, "status": "ok", "flags": [], "placed_node": None}
    key = {"rank": 0, "series": ""}
    return [
        {
            "trials": [trial | {"repeat": repeat} | row],
            "iterations": [
                key | {"iteration": 0, "warmup": True, "seconds": 99, "samples": 4},
                key | {"iteration": 1, "warmup": False, "seconds": each} | work,
            ],
            "metrics": [key | {"metric": metric, "value": value} for metric, value in (metrics or {}).items()],
        }
        for repeat, each in enumerate(seconds)
    ]


def learner(name, curve, seconds=(1, 1), *, digest="same", epochs=0.1, training_loss=5, lacks=None, config=None, **row):
    """`curve` has the held-out loss after so many steps. After a slow warm-up step, each takes `seconds`."""
    steps, points = max(curve), [{"step": step, "loss": loss} for step, loss in curve.items()]
    facts = {"samples": 4, "target_tokens": 70, "digest": digest, "curve": points}
    details = {"lacks": lacks} if lacks else {"held_out": facts}
    trials = case(name, seconds, config={"held_out": 4} | (config or {}), details=details, **row)
    for trial in trials:
        step = trial["iterations"][1] | {"loss": training_loss}
        trial["iterations"] = [step | {"iteration": n, "epoch": epochs * (n + 1) / steps} for n in range(steps)]
        trial["iterations"][0] |= {"warmup": True, "seconds": 99}
        last = {"metric": "held_out_loss", "value": curve[steps] or float("nan"), "better": "lower"}
        trial["metrics"] = [
            {"rank": 0, "series": ""} | each for each in (last, {"metric": "epoch_flops", "value": 1e14})
        ]
    return trials
