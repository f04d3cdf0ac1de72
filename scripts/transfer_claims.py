"""Prints the figures behind Shrestha and Grossmann's claims, from the result.json of a `paper` transfer study."""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr


def percent(*values):
    return " | ".join(f"{100 * np.nanmean(np.array(each, float)):.1f}" for each in values)


def main():
    result = json.loads(Path(sys.argv[1]).read_text())
    models, attacks = result["model_details"], result["attacks"]
    families = {each["family"]: [] for each in models}
    for at, each in enumerate(models):
        families[each["family"]].append(at)
    (first, own), *others = families.items()
    apart = ~np.eye(len(own), dtype=bool)

    def block(found, rows=own, columns=own):
        return np.array(found["adversarial_accuracy"], float)[np.ix_(rows, columns)]

    for family, members in families.items():
        print(family, *(f"{100 * result['clean_accuracy'][at]:.2f}" for at in members))
    counts = np.array([each["images"] for each in attacks.values()])
    print(f"images in a cell: {counts.min()} to {counts.max()}")

    print(f"\n{first}: on the source | on its siblings | noise | float to post-training | retrained | layout | DoReFa")
    for name, found in attacks.items():
        parts = [found["attribution"][first][part] for part in ("post_training", "retrained", "layout", "quantized")]
        cells = block(found).diagonal(), block(found)[apart], block(found["noise"])[apart], *parts
        print(f"| {name} | {percent(*cells)} |")

    sweep = result["sweeps"]["cw"]
    print("\nC&W from float at", sweep["values"], percent(*block(sweep, range(len(sweep["values"])), own[1:])))
    for label, variant in attacks["uap"]["variants"].items():
        print("UAP", label, percent(block(variant)[apart]))

    print(
        f"\nfrom {first}, for each other family: mean | rank correlation of the sources' averages with those within it"
    )
    pairs = ~np.eye(len(models), dtype=bool)
    cosines = np.array(result["gradient_cosine"], float)[pairs]
    for name, found in attacks.items():
        blocks = [block(found, columns=members) for _, members in others]
        ranks = [f"{spearmanr(block(found).mean(1), each.mean(1)).statistic:.2f}" for each in blocks]
        with_cosine = spearmanr(cosines, 1 - np.array(found["adversarial_accuracy"], float)[pairs], nan_policy="omit")
        # As floats, so that a figure that could not be measured prints as nan.
        error, correlation, tried = np.array(
            [found["prediction"][key] for key in ("mean_error", "rank_correlation", "pairs")], float
        )
        print(f"| {name} | {percent(*blocks)} | {' | '.join(ranks)} | cosine {with_cosine.statistic:.2f} |", end=" ")
        print(f"prediction {100 * error:.1f}, {correlation:.2f} on {tried:.0f}")
    print(f"cosines {np.nanmin(cosines):.2f} to {np.nanmax(cosines):.2f}")
    for family, members in families.items():
        print(f"UAP from each of {first} to {family}:", percent(*block(attacks["uap"], columns=members)))


if __name__ == "__main__":
    main()
