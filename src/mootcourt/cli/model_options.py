"""Options that describe the user's models. Each applies to every model of its command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

import mootcourt

FORMS = "An .onnx or .tflite file, hf:OWNER/NAME, py:MODULE:FUNCTION[:WEIGHTS], a URL, or rekognition:ATTRIBUTE."

_HELP = {
    "range": "Of the model's pixels, such as 0,255.",
    "mean": "Subtracted after that: one number, or three such as 0.485,0.456,0.406.",
    "std": "The divisor after that.",
    "channel_order": "RGB or BGR.",
    "layout": "NCHW or NHWC.",
    "size": "Of its images, such as 224, if the model does not fix it.",
    "classes": "The names of its outputs, in order: a list with commas, or a .txt file.",
    "output": "logits, probabilities or labels.",
    "max_queries": "The most images to send to a remote model in this run.",
    "timeout": "Seconds to wait for a remote model. Default: 30.",
    "batch": "Images in one request to a remote model. Default: 32.",
}

# Turns what was typed for MODEL into a model with those options.
Described = Callable[[str], Any]


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command's first parameter becomes these options, and is given a `Described`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        settings = {name: arguments.pop(name) for name in _HELP}
        command(lambda source: mootcourt.Model(source, **settings), **arguments)

    _, *own = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)]
        )
        for name, text in _HELP.items()
    ]
    vars(run)["__signature__"] = inspect.Signature([*own, *added])
    run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return run
