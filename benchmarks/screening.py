"""How often `screened-pairs` is right on simulated fleets. It uses the product's pairing, outliers and blame."""

import argparse
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from benchloom._analysis.diagnosis.findings import Finding
from benchloom._analysis.diagnosis.outliers import Reading, outliers
from benchloom._analysis.diagnosis.screens import Screen, by_reach
from benchloom._campaign.pairing import Pair, screening_round
from benchloom._core.tables import Table, markdown


def screen(groups: Mapping[str, str], speed: Callable[[Pair], float], seed: int = 0) -> tuple[list[Finding], int, int]:
    """The findings, and how many rounds and pairs they took."""
    case, readings, rounds = Screen("net", groups, {}), [], 0
    while pairs := screening_round(groups, case.tried, seed):
        rounds += 1
        readings += [Reading("+".join(pair), None, "m", "net", "net rate", "higher", speed(pair)) for pair in pairs]
        case = Screen("net", groups, {**case.ran, **dict.fromkeys(pairs, True)})
        for finding in outliers(by_reach(readings, [case])):
            case.note(finding)
    return list(case.findings()), rounds, len(readings)


def fleet(random: np.random.Generator, size: int, noise: float, heavy_tails: bool) -> Counter[str]:
    """Up to 5% of the nodes are bad, each by 20% to 80%. A pair is as fast as its slower node."""
    nodes = [f"n{number}" for number in range(size)]
    bad = {node: random.uniform(0.2, 0.8) for node in random.choice(nodes, random.integers(size // 20 + 1), False)}

    def speed(pair: Pair) -> float:
        luck = random.standard_t(3) / np.sqrt(3) if heavy_tails else random.normal()
        return min(bad.get(node, 1) for node in pair) * float(np.exp(noise * luck))

    findings, rounds, pairs = screen(dict.fromkeys(nodes, ""), speed, int(random.integers(2**32)))
    named = {node for each in findings if each.verdict == "defective" for node in str(each.node).split("+")}
    counts = {"bad": len(bad), "found": len(named & set(bad)), "accusing": bool(named - set(bad)), "pairs": pairs}
    return Counter(counts | {f"rounds {rounds}": 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=1000)
    fleets, random, rows = parser.parse_args().fleets, np.random.default_rng(0), []
    for noise, heavy_tails in ((0.01, False), (0.03, False), (0.01, True), (0.03, True)):
        total = sum((fleet(random, 512, noise, heavy_tails) for _ in range(fleets)), Counter())
        rounds = max(int(name.split()[1]) for name in total if name.startswith("rounds"))
        shares = f"{total['found'] / total['bad']:.2%}", f"{total['accusing'] / fleets:.1%}"
        rows.append([f"{noise:.0%}" + ", heavy tails" * heavy_tails, *shares, rounds, round(total["pairs"] / fleets)])
    columns = ["Noise", "Bad nodes found", "Runs that accuse a sound node", "Most rounds", "Mean pairs"]
    print(markdown(Table(columns, rows, right=(1, 2, 3, 4))))


if __name__ == "__main__":
    main()
