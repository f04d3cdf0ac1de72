"""What was found out about the user's models, as sentences and as rows."""

from collections.abc import Iterator, Sequence

from mootcourt.models.conventions import Convention
from mootcourt.models.given import NOT_SOUGHT, Description
from mootcourt.report.wording import UNMEASURED, percent, span
from mootcourt.studies.inspection import InspectResult


def _convention(model: Description) -> str:
    scale = {key: tuple(getattr(model, key)) for key in ("range", "mean", "std")}
    return str(Convention(**scale, channel_order=model.channel_order, layout=model.layout))


def _out_of(pair: Sequence[int] | None) -> str:
    return f"{pair[0]:,} of {pair[1]:,}" if pair else UNMEASURED


def rows(model: Description) -> dict[str, str]:
    origin = model.convention_from
    found = {
        "form": model.form,
        "image": "×".join(map(str, model.shape)),
        "input": f"{_convention(model)} (from {origin})" if origin else "unknown",
        "output": f"{model.output}, {model.classes:,} classes" if model.classes else model.output,
        "quantization": model.quantization,
        "access": ", ".join(model.access),
    }
    found["digest"] = model.digest
    if model.agreement:
        found["our copy"] = f"gives the runtime's label on {_out_of(model.agreement)} images"
    return found


def tried(model: Description) -> dict[str, str]:
    """The best first."""
    ranked = sorted(model.conventions_tried.items(), key=lambda item: (-item[1][1], -item[1][0]))
    return {name: _out_of(pair) for name, pair in ranked}


def findings(models: Sequence[Description]) -> Iterator[str]:
    for model in models:
        if model.conventions_tried:
            yield (
                f"{model.name} does not state its input; of {len(model.conventions_tried)} common conventions, "
                f"{_convention(model)} did best, with {tried(model)[_convention(model)]} images right."
            )
        if model.no_gradients_because not in (None, NOT_SOUGHT) and model.form != "remote":
            yield f"{model.name} has no gradients, as {model.no_gradients_because}. It can only be queried."
        if queries := model.queries:
            yield (
                f"{model.name} was sent {queries.sent:,} images; {queries.from_cache:,} answers came from the cache. "
                f"{queries.failed:,} queries failed and {queries.nothing_found:,} found nothing to classify; "
                "neither counts as a label."
            )


def inspect_headline(result: InspectResult) -> str:
    if result.clean_accuracy is None:
        return f"{result.settings.model} opens"
    return f"{result.settings.model} gets {percent(result.clean_accuracy)}% of {result.examined:,} images right"


def inspect_findings(result: InspectResult) -> list[str]:
    if result.clean_accuracy is None:
        return ["Give labelled images with --data to measure its accuracy and, if it is unknown, to find its input."]
    sentences = [f"The 95% interval is {span(result.accuracy_interval)}."]
    if result.near_chance:
        sentences.append(
            "That is near chance, so studies refuse it. Check the labels and the order of its classes, and state its "
            "input with --range, --mean and --std."
        )
    return sentences
