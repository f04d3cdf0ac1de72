"""From tallies to matrices, and what the matrices imply."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from mootcourt.studies import statistics
from mootcourt.studies.transfer.result import Attribution, Matrix, ModelDetails, Pair, Prediction
from mootcourt.studies.transfer.steps import Tally


def matrix(rows: Sequence[Sequence[Tally | None]], columns: range) -> Matrix:
    """Each row has a tally for each repeat. Repeats share no image, so their counts add up."""
    found = Matrix(adversarial_accuracy=[], images=[], unanswered=[], interval=[], sd=[])
    for repeats in rows:
        cells = [[(each.held[at], each.counted[at]) for each in repeats if each and each.counted[at]] for at in columns]
        totals = [(sum(held for held, _ in cell), sum(counted for _, counted in cell)) for cell in cells]
        found.adversarial_accuracy.append([held / counted if counted else None for held, counted in totals])
        found.images.append([counted for _, counted in totals])
        found.unanswered.append([sum(each.unanswered[at] for each in repeats if each) for at in columns])
        found.interval.append([statistics.wilson(held, counted) if counted else None for held, counted in totals])
        found.sd.append([statistics.sd([held / counted for held, counted in cell]) for cell in cells])
    return found


def pairs(attacks: Mapping[str, Matrix], names: Sequence[str]) -> Iterator[Pair]:
    """Every measured transfer between two different models."""
    for attack, found in attacks.items():
        for row, source in enumerate(names):
            for column, target in enumerate(names):
                if row != column and (accuracy := found.adversarial_accuracy[row][column]) is not None:
                    yield Pair(
                        attack=attack,
                        source=source,
                        target=target,
                        adversarial_accuracy=accuracy,
                        images=found.images[row][column],
                    )


def attribution(rows: Sequence[Sequence[float | None]], targets: Sequence[ModelDetails]) -> dict[str, Attribution]:
    """Split what quantized models withstand into what any retrained model would, and the rest.

    Here and below, each row runs over the models of the matrix and then the controls.
    """
    found = {}
    for source, row in zip(targets, rows, strict=False):
        family = [
            (target.kind, cell) for target, cell in zip(targets, row, strict=True) if target.family == source.family
        ]
        white_box, retrained, quantized, layout, post_training = (
            statistics.mean([cell for own, cell in family if own == kind])
            for kind in ("float", "retrained", "dorefa", "layout", "post-training")
        )
        if source.kind == "float" and white_box is not None and retrained is not None and quantized is not None:
            found[source.family] = Attribution(
                white_box=white_box,
                retrained=retrained,
                quantized=quantized,
                layout=layout,
                post_training=post_training,
                from_retraining=retrained - white_box,
                from_quantization=quantized - retrained,
            )
    return found


def prediction(rows: Sequence[Sequence[float | None]], targets: Sequence[ModelDetails]) -> Prediction:
    """Predict from a source's siblings in the matrix. Test on the other families, and on the retrained controls."""
    estimates: list[float | None] = []
    intervals: list[list[float] | None] = []
    trials: list[tuple[float, list[float], float]] = []
    for source, row in zip(targets, rows, strict=False):
        siblings, unseen = [], []
        for column, (target, cell) in enumerate(zip(targets, row, strict=True)):
            if cell is None or target is source:
                continue
            if column < len(rows) and target.family == source.family:
                siblings.append(cell)
            elif column < len(rows) or target.kind == "retrained":
                unseen.append(cell)
        interval = statistics.prediction_interval(siblings) if len(siblings) > 1 else None
        estimates.append(fmean(siblings) if interval else None)
        intervals.append(interval)
        if interval:
            trials += [(fmean(siblings), interval, actual) for actual in unseen]
    return Prediction(
        estimate=estimates,
        interval=intervals,
        pairs=len(trials),
        mean_error=statistics.mean([abs(estimate - actual) for estimate, _, actual in trials]),
        rank_correlation=statistics.rank_correlation([trial[0] for trial in trials], [trial[2] for trial in trials]),
        coverage=statistics.mean([float(low <= actual <= high) for _, (low, high), actual in trials]),
    )
