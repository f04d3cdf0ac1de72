"""A transfer study as a check in CI."""

import json
import math
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from mootcourt.errors import InputError, reading
from mootcourt.studies.transfer.result import Gate, Settings, TransferResult

_MAX_BASELINE_BYTES = 2**26


@dataclass(frozen=True)
class Baseline:
    """By attack, source and target: an earlier adversarial accuracy and the lower end of its interval."""

    cells: dict[tuple[str, int, int], tuple[float, float]]

    @classmethod
    def read(cls, path: Path, settings: Settings, models: int) -> "Baseline":
        """Models are matched by position, since a new version often has a new name."""
        with reading(f"the baseline {path}"):
            if path.stat().st_size > _MAX_BASELINE_BYTES:
                raise ValueError(f"it is larger than {_MAX_BASELINE_BYTES // 2**20} MiB")
            record = json.loads(path.read_bytes())
            if not isinstance(record, dict) or record.get("study") != "transfer":
                raise ValueError("it is not the result.json of a transfer study")
            if len(record["models"]) != models:
                raise InputError(f"the baseline {path} compares {len(record['models'])} models, and this run {models}")
            cells = {}
            for attack, own in settings.attacks.items():
                earlier = record["attacks"].get(attack)
                if not earlier or earlier["settings"] != own:
                    raise InputError(f"the baseline {path} did not run {attack} with these settings")
                for row, column in permutations(range(models), 2):
                    if (accuracy := earlier["adversarial_accuracy"][row][column]) is not None:
                        low = earlier["interval"][row][column][0]
                        if not 0 <= low <= accuracy <= 1:
                            raise ValueError(f"an accuracy of {accuracy} does not fit its interval")
                        cells[attack, row, column] = accuracy, low
            return cls(cells)


def check(result: TransferResult, fail_under: float | None, baseline: Baseline | None) -> Gate:
    """Every transfer between two different models must pass. One that was not measured has not passed."""
    failures, gaps = [], []
    remote = [model.name for model in result.given if model.form == "remote"]  # No attacker has their gradients.
    for attack, found in result.attacks.items():
        for row, column in permutations(range(len(result.models)), 2):
            pair = f"{attack} from {result.models[row]} to {result.models[column]}"
            accuracy, interval = found.adversarial_accuracy[row][column], found.interval[row][column]
            earlier = baseline.cells.get((attack, row, column)) if baseline else None
            if result.models[row] in remote and not found.attempted[row]:
                continue
            if accuracy is None or interval is None:
                gaps.append(f"{pair} could not be measured")
            elif fail_under is not None and accuracy < fail_under:
                failures.append(f"{pair} leaves {accuracy:.1%} right, under {fail_under:.1%}")
            elif baseline and not earlier:
                gaps.append(f"{pair} was not measured in the baseline")
            # Newcombe's 95% interval for a difference of two shares.
            elif earlier and earlier[0] - accuracy > math.hypot(earlier[0] - earlier[1], interval[1] - accuracy):
                failures.append(f"{pair} leaves {accuracy:.1%} right, down from {earlier[0]:.1%}")
    return Gate(outcome="failed" if failures else "unmeasured" if gaps else "passed", reasons=failures + gaps)
