"""CelebA's layout: pictures, a list of their attributes and, optionally, a list of their splits."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mootcourt.data.readers import pictures
from mootcourt.data.readers.section import Section
from mootcourt.data.readers.table import read_text
from mootcourt.errors import InputError, look_up

ATTRIBUTE_FILES = ("list_attr_celeba.csv", "list_attr_celeba.txt")
_SPLITS = {"0": "train", "1": "validation", "2": "test"}


def _rows(path: Path) -> list[list[str]]:
    """The authors' lists are split by spaces, and their common copies by commas."""
    lines = read_text(path).replace(",", " ").replace(";", " ").replace('"', "").splitlines()
    return [cells for line in lines if len(cells := line.split()) > 1]


def read_celeba(path: Path, files: Sequence[Path], attribute: str) -> Iterator[Section]:
    """The labels are one attribute's; Liu et al. take `Male`. Rows whose pictures are absent are passed over."""
    header, *rows = _rows(path)
    names = [name.lower() for name in header if name != "image_id"]
    column = look_up("attribute", attribute or "male", {name: at for at, name in enumerate(names, 1)})
    classes = ("Female", "Male") if names[column - 1] == "male" else ("no", "yes")
    lists = [file for file in files if file.stem.lower() == "list_eval_partition"]
    splits = {row[0].lower(): _SPLITS.get(row[1], "") for file in lists for row in _rows(file)}
    # The download also has the pictures unaligned, under the same names.
    aligned_last = sorted(files, key=lambda file: "align" in file.parent.name)
    found = {file.stem: file for file in aligned_last if file.suffix.lower() in pictures.SUFFIXES}

    members: dict[str, list[tuple[Path, str]]] = {}
    for row in rows:
        if len(row) != len(names) + 1 or row[column] not in ("1", "-1", "0"):
            raise InputError(f"the row of {row[0]} in {path} does not have 1 or -1 for each of {len(names)} attributes")
        if file := found.get(row[0].rpartition(".")[0]):
            members.setdefault(splits.get(row[0].lower(), ""), []).append((file, classes[row[column] == "1"]))
    for split, pairs in members.items():
        paths, labels = zip(*pairs, strict=True)
        yield Section(pictures.from_files(paths), labels, split, classes)
