"""Which form of data a file or folder holds."""

from collections.abc import Iterator
from pathlib import Path

from mootcourt.data.readers import celeba, cifar, pictures, table
from mootcourt.data.readers.arrays import read_npz
from mootcourt.data.readers.folders import files_below, read_folders
from mootcourt.data.readers.idx import IMAGES_NAME, read_idx
from mootcourt.data.readers.section import Section, names_a_split
from mootcourt.errors import InputError


def read_path(path: Path, column: str) -> Iterator[Section]:
    files = list(files_below(path)) if path.is_dir() else [path]
    if path.is_dir() and (attributes := [file for file in files if file.name.lower() in celeba.ATTRIBUTE_FILES]):
        yield from celeba.read_celeba(attributes[-1], files, column)
        return

    def ending(*suffixes: str) -> list[Path]:
        return [file for file in files if file.name.lower().endswith(suffixes)]

    folders = {file.parent for file in ending(*pictures.SUFFIXES)} - {path, path.parent}
    forms = {
        "Parquet": ending(".parquet"),
        # A download often leaves a file both packed and unpacked.
        "IDX": list(
            {str(file).removesuffix(".gz"): file for file in files if IMAGES_NAME.fullmatch(file.name)}.values()
        ),
        ".npz": ending(".npz"),
        "CIFAR-10": [file for file in files if cifar.BATCH_NAME.fullmatch(file.name)],
        "class folders": list(folders),
    }
    found = [form for form, members in forms.items() if members]
    # Pictures in a single folder, or in one for each split, can only have their labels in a table.
    unsorted = len({folder.name for folder in folders if not names_a_split(folder.name)}) < 2
    if (tables := ending(*table.SUFFIXES)) and set(found) <= {"class folders"} and (unsorted or column):
        yield from table.read_tables(tables, path, column)
        return
    if column:
        raise InputError(f"{path} has no table of labels, so it has no column {column!r}")
    if len(found) > 1:
        raise InputError(f"{path} holds both {found[0]} and {found[1]}; name the file or folder to read")
    if not found and len(archives := ending(*cifar.ARCHIVES)) == 1:
        yield from cifar.read_archive(archives[0])
    elif not found and not path.is_dir():
        raise InputError(f"{path} is not a folder, a .csv, .parquet or .npz file, an IDX images file or CIFAR-10")
    elif not found or folders:
        yield from read_folders(path)
    for file in forms["Parquet"]:
        from mootcourt.data.readers.parquet import read_parquet

        yield from read_parquet(file, str(file.relative_to(path)))
    for file in forms["IDX"]:
        yield from read_idx(file)
    for file in forms[".npz"]:
        yield from read_npz(file, str(file.relative_to(path)))
    yield from map(cifar.read_batch, forms["CIFAR-10"])
