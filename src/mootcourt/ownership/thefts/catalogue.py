"""Thefts by name. docs/league.md describes each."""

from collections.abc import Callable
from functools import partial

from torch import nn

from mootcourt.ownership.thefts import disguises, editing, extraction, tuning
from mootcourt.ownership.thefts.thief import Thief

THEFTS: dict[str, Callable[[Thief], nn.Module]] = {
    "FTAL": tuning.all_layers,
    "FTLL": tuning.last_layer,
    "RTAL": tuning.new_head_all_layers,
    "RTLL": tuning.new_head_last_layer,
    "label smoothing": tuning.label_smoothing,
    "adversarial training": tuning.adversarial_training,
    "transfer learning": tuning.transfer_learning,
    "pruning": editing.pruning,
    "fine-pruning": editing.fine_pruning,
    "weight quantization": editing.weight_quantization,
    "weight shifting": editing.weight_shifting,
    "neuron permutation": editing.neuron_permutation,
    "int8 export": editing.int8_export,
    "distillation": extraction.distillation,
    "retraining": extraction.retraining,
    "other architecture": extraction.other_architecture,
    "knockoff": extraction.knockoff,
    "JPEG": partial(disguises.behind, disguises.Jpeg()),
    "noise": partial(disguises.behind, disguises.Noise()),
    "smoothing": partial(disguises.behind, disguises.Blur()),
    "feature squeezing": partial(disguises.behind, disguises.FourBits()),
    "flip": partial(disguises.behind, disguises.Flip()),
    "class permutation": disguises.class_permutation,
    "query filter": disguises.query_filter,
}

NEW_MODELS = (extraction.distillation, extraction.retraining, extraction.other_architecture, extraction.knockoff)

QUANTIZERS: dict[str, Callable[[Thief, int], nn.Module]] = {
    "post-training": editing.post_training,
    "DoReFa": tuning.dorefa,
}
