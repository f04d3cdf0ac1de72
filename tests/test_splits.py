import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mootcourt import InputError
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import split, without_duplicates

SHARES = {"a": 3, "b": 2, "c": 1}


def numbered(sizes):
    """Each image is one pixel that holds its own number."""
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return LabelledImages(
        torch.arange(len(labels), dtype=torch.uint8).view(-1, 1, 1, 1), labels, tuple("wxyz"[: len(sizes)])
    )


@given(sizes=st.lists(st.integers(6, 60), min_size=2, max_size=4), seed=st.integers())
def test_parts_are_disjoint_complete_and_stratified(sizes, seed):
    data = numbered(sizes)
    parts = split(data, SHARES, seed)
    assert sorted(torch.cat([part.images.flatten() for part in parts.values()]).tolist()) == list(range(len(data)))
    for name, part in parts.items():
        assert torch.equal(part.labels, data.labels[part.images.flatten().long()])
        assert (part.class_sizes() - torch.tensor(sizes) * SHARES[name] / 6).abs().max() < 1


def test_the_seed_alone_decides():
    first, again, other = (split(numbered([50, 50]), SHARES, seed)["a"].content_digest for seed in (1, 1, 2))
    assert first == again != other


def test_a_limit_keeps_rare_classes():
    parts = split(numbered([240, 6]), SHARES, 0, limit=60)
    assert [part.class_sizes().tolist() for part in parts.values()] == [[29, 3], [20, 2], [10, 1]]


def test_a_class_too_small_for_every_part_is_named():
    with pytest.raises(
        InputError, match="class 'x' would be missing from the a part: it has 1 distinct images and needs 6"
    ):
        split(numbered([50, 1]), SHARES, 0)


def test_copies_and_order_do_not_matter():
    data = numbered([20, 20])
    messy = data[torch.cat([torch.arange(40).flip(0), torch.arange(10)])]
    assert len(without_duplicates(messy)) == 40
    assert without_duplicates(messy).content_digest == without_duplicates(data).content_digest
