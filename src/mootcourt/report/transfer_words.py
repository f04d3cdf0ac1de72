"""The findings of a transfer study and of a single attack, as sentences."""

from mootcourt.report.wording import budget, percent, span
from mootcourt.studies.attack import AttackResult
from mootcourt.studies.transfer.result import TransferResult


def headline(result: TransferResult) -> str:
    if not (worst := result.worst):
        return "Transfer could not be measured"
    return f"Examples made on one version fool another up to {1 - worst.adversarial_accuracy:.0%} of the time"


def _one_way(result: TransferResult, source: int, target: int) -> str:
    way = f"From {result.models[source]} to {result.models[target]}"
    cells = {name: found.adversarial_accuracy[source][target] for name, found in result.attacks.items()}
    if not (measured := {name: cell for name, cell in cells.items() if cell is not None}):
        return f"{way}, nothing was measured."
    name = min(measured, key=measured.__getitem__)
    count = result.attacks[name].images[source][target]
    skipped = f"; {len(cells) - len(measured)} attacks were not measured" * (len(measured) < len(cells))
    return f"{way}, {name} fools {percent(1 - measured[name])}% of {count:,} images{skipped}."


def findings(result: TransferResult) -> list[str]:
    sentences = []
    if worst := result.worst:
        found = result.attacks[worst.attack]
        sizes = found.distortion[result.models.index(worst.source)]
        size = f"at {budget(found.settings['eps'])}" if "eps" in found.settings else "with no budget"
        size += f" (median L2 {sizes['l2']:.2f}, SSIM {sizes['ssim']:.2f})" if sizes else ""
        sentences.append(
            f"The worst case is {worst.attack} {size}, from {worst.source} to {worst.target}: "
            f"{percent(worst.adversarial_accuracy)}% of {worst.images:,} images stay right."
        )
        # With one attack for each architecture, the answer stays short; the page has them all.
        for family, parts in found.attribution.items():
            sentences.append(
                f"Under {worst.attack} made on {family} float, that model keeps {percent(parts.white_box)}% and its "
                f"quantized versions {percent(parts.quantized)}%. Of the difference, "
                f"{100 * parts.from_retraining:+.1f} points come from retraining alone "
                f"and {100 * parts.from_quantization:+.1f} from quantization."
            )
    if len(result.given) == 2 == len(result.models):
        sentences += [_one_way(result, source, target) for source, target in ((0, 1), (1, 0))]
    if weak := [name for name, found in result.attacks.items() if 2 * sum(found.succeeded) < sum(found.attempted)]:
        sentences.append(
            f"Most examples from {', '.join(weak)} fail on their own source, so they do not show robustness."
        )
    if idle := [model.name for model in (*result.model_details, *result.controls) if not model.beats_chance]:
        sentences.append(f"No better than chance, and so not measured: {', '.join(idle)}.")
    if gate := result.gate:
        more = f" ({len(gate.reasons) - 1} more in result.json)" if len(gate.reasons) > 1 else ""
        sentences.append(f"Gate {gate.outcome}{': ' + gate.reasons[0] if gate.reasons else ''}{more}.")
    return sentences


def attack_headline(result: AttackResult) -> str:
    return f"{result.settings.attack} succeeds on {result.succeeded:,} of {result.attempted:,} images"


def attack_findings(result: AttackResult) -> list[str]:
    sentences = [
        f"That is {percent(result.succeeded / result.attempted)}% (95% interval {span(result.success_interval)}), "
        "judged on 8-bit images.",
        f"{result.settings.model} gets {percent(result.clean_accuracy)}% of the {result.examined:,} clean images "
        "right. Only those count.",
    ]
    if result.unanswered:
        sentences.append(f"{result.unanswered:,} more images got no answer, and count for neither side.")
    if sizes := result.distortion:
        sentences.append(
            f"The median success changes {sizes['l0']:,.0f} values, by {sizes['l2']:.3f} in L2 and at most "
            f"{budget(sizes['linf'])} each. Its SSIM with the original is {sizes['ssim']:.3f}."
        )
    return sentences
