"""The Merkle tree of RFC 9162."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

# Gives the stored root of the `position`-th full subtree of 2**`level` leaves.
Nodes = Callable[[int, int], bytes]


def leaf_hash(entry: bytes) -> bytes:
    return hashlib.sha256(b"\0" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


def _middle(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def root(nodes: Nodes, end: int, start: int = 0) -> bytes:
    size = end - start
    if not size:
        return hashlib.sha256().digest()
    if size.bit_count() == 1:
        return nodes(size.bit_length() - 1, start // size)
    return node_hash(root(nodes, _middle(start, end), start), root(nodes, end, _middle(start, end)))


def _descent(nodes: Nodes, index: int, size: int) -> Iterator[tuple[int, int, bytes]]:
    """From the root towards a leaf: each subtree entered, and the root of the one passed by."""
    start, end = 0, size
    while end - start > 1:
        middle = _middle(start, end)
        passed = root(nodes, end, middle) if index < middle else root(nodes, middle, start)
        start, end = (start, middle) if index < middle else (middle, end)
        yield start, end, passed


def inclusion_proof(nodes: Nodes, index: int, size: int) -> list[bytes]:
    return [passed for _, _, passed in _descent(nodes, index, size)][::-1]


def consistency_proof(nodes: Nodes, old: int, new: int) -> list[bytes]:
    proof = []
    for start, end, passed in _descent(nodes, old - 1, new) if old < new else ():
        proof.append(passed)
        if end == old:
            proof += [root(nodes, end, start)] * (start > 0)  # The verifier knows the old root itself.
            break
    return proof[::-1]


def _sides(index: int, last: int, count: int) -> list[bool] | None:
    """For each of `count` hashes, whether it joins on the left; or None if that many do not end at the root."""
    sides = []
    for _ in range(count):
        if not last:
            return None
        sides.append(index % 2 == 1 or index == last)
        while sides[-1] and index and index % 2 == 0:
            index, last = index >> 1, last >> 1
        index, last = index >> 1, last >> 1
    return None if last else sides


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(leaf) != 32 or (sides := _sides(index, size - 1, len(proof))) is None:
        return False
    for other, on_the_left in zip(proof, sides, strict=True):
        leaf = node_hash(other, leaf) if on_the_left else node_hash(leaf, other)
    return leaf == root


def is_consistent(old: int, new: int, old_root: bytes, new_root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 < old < new or not proof:
        return 0 < old == new and not proof and old_root == new_root
    first, *rest = [old_root, *proof] if old.bit_count() == 1 else proof
    shared = (old & -old).bit_length() - 1  # levels that the old tree's last full subtree spans
    if (sides := _sides((old - 1) >> shared, (new - 1) >> shared, len(rest))) is None:
        return False
    before = after = first
    for other, on_the_left in zip(rest, sides, strict=True):
        before = node_hash(other, before) if on_the_left else before
        after = node_hash(other, after) if on_the_left else node_hash(after, other)
    return (before, after) == (old_root, new_root)
