"""One folder per class, optionally inside folders such as `train` and `test`."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from mootcourt.data.readers import pictures
from mootcourt.data.readers.section import Section, names_a_split
from mootcourt.errors import InputError

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"})


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without what operating systems and tools leave there."""
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in _SYSTEM_FOLDERS
    )


def files_below(folder: Path, _above: frozenset[str] = frozenset()) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in _above:
        raise InputError(f"{folder} links to a folder that contains it")
    for path in visible(folder):
        if path.is_dir():
            yield from files_below(path, _above | {real})
        else:
            yield path


def read_folders(root: Path) -> Iterator[Section]:
    folders = [path for path in visible(root) if path.is_dir()]
    splits = [folder for folder in folders if names_a_split(folder.name) and any(map(Path.is_dir, visible(folder)))]
    if splits and (others := [f.name for f in folders if not names_a_split(f.name) and pictures_below(f)]):
        raise InputError(f"{root} mixes the split {splits[0].name!r} with {others[0]!r}; name the folder to read")
    for parent in splits or [root]:
        yield _read_classes(parent, parent.name if splits else "")


def pictures_below(folder: Path) -> list[Path]:
    return [path for path in files_below(folder) if pictures.is_named(path.name)]


def _read_classes(parent: Path, split: str) -> Section:
    files = {folder: pictures_below(folder) for folder in visible(parent) if folder.is_dir()}
    if not any(files.values()):
        raise InputError(f"found no labelled images in {parent}: expected class folders, CSV, Parquet, IDX or .npz")
    labels = []
    for folder, paths in files.items():
        if not paths:
            raise InputError(f"the class folder {folder} holds no images")
        labels += [unicodedata.normalize("NFC", folder.name)] * len(paths)  # macOS decomposes accents in names.
    return Section(pictures.from_files([path for paths in files.values() for path in paths]), labels, split)
