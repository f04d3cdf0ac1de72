"""A CSV of picture files and their labels, as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from pathlib import Path

from mootcourt.data.readers import pictures
from mootcourt.data.readers.folders import pictures_below
from mootcourt.data.readers.section import LABEL_COLUMNS, Section, names_a_split
from mootcourt.errors import InputError, reading

SUFFIXES = (".csv", ".tsv")
MAX_TEXT_BYTES = 2**29
_SEPARATORS = ",;\t|"
_OPENING_ROWS = 50
_LABEL_HEADINGS = (*LABEL_COLUMNS, "category", "class_name", "class_id")
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-"})

Row = tuple[int, list[str]]  # its line, and its cells


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than {MAX_TEXT_BYTES // 2**20} MiB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", _plain(cell))


def _number(cell: str) -> str | None:
    """3.0, 3,0, 03 and 3.00E+00 are all 3. With three decimals it could be a thousand."""
    text = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"\+?[0-9]{1,15}([.,][0-9]{1,2}|([.,][0-9]+)?[eE]\+?[0-9]{1,2})?", text):
        value = Decimal(text.replace(",", "."))
        return str(int(value)) if value == int(value) else None
    return None


class _Finder:
    """Finds a picture by its path from the table, or else by the end of its path, in any case and without its type."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in pictures_below(self._folder):
            parts = _plain(path.relative_to(self._folder).as_posix()).split("/")
            for start in range(len(parts)):
                ending = "/".join(parts[start:])
                for key in (ending, ending.rpartition(".")[0]):
                    found[key].append(path)
        return found

    def __call__(self, cell: str, split: str = "") -> list[Path]:
        name = cell.replace("\\", "/")
        if pictures.is_named(name) and "\0" not in name and len(name) < 256 and (self._folder / name).is_file():
            return [self._folder / name]
        name = _plain(name).removeprefix("./")
        return self._by_ending.get(f"{_plain(split)}/{name}") or self._by_ending.get(name, [])


def read_tables(tables: Sequence[Path], root: Path, column: str) -> Iterator[Section]:
    splits = {path: str(path.relative_to(root).with_suffix("")) if root.is_dir() else path.stem for path in tables}
    chosen = tables if len(tables) == 1 else [path for path in tables if names_a_split(splits[path])]
    if not chosen:
        raise InputError(f"{root} holds both {tables[0].name} and {tables[1].name}; name the file to read")
    for path in chosen:
        with reading(path):
            yield from _read_table(path, splits[path], column)


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _layout(text: str, find: _Finder, path: Path) -> tuple[list[str], list[Row], int]:
    """The header, the rows from the first that names a picture, and the column that does."""
    for names_picture in (find, pictures.is_named):  # The second only leads to a better message.
        readings = {}
        for separator in _SEPARATORS:
            opening = [cells for _, cells in islice(_rows(text, separator), _OPENING_ROWS)]
            naming = [at for at, cells in enumerate(opening) if len(cells) > 1 and any(map(names_picture, cells))]
            readings[separator] = opening, naming
        separator, (opening, naming) = max(readings.items(), key=lambda reading: len(reading[1][1]))
        if naming:
            start = next((at for at in range(naming[0]) if any(map(pictures.is_named, opening[at]))), naming[0])
            header = [*map(_heading, opening[start - 1])] if start and len(opening[start - 1]) > 1 else []
            columns = [at for at, cell in enumerate(opening[naming[0]]) if names_picture(cell)]
            # A row number or a label can also be the name of a file.
            files = min(columns, key=lambda at: at < len(header) and header[at] in ("", *_LABEL_HEADINGS))
            return header, list(islice(_rows(text, separator), start, None)), files
    raise InputError(f"{path} needs a column of picture files and a column of labels")


def _label_column(header: list[str], rows: list[Row], files: int, asked: str, path: Path) -> int:
    filled = {at for _, cells in rows for at, cell in enumerate(cells) if cell} - {files}
    headed = {at: name for at, name in enumerate(header) if at in filled and name != "split"}
    wanted = [_heading(asked)] if asked else _LABEL_HEADINGS
    choices = [at for at, name in headed.items() if name in wanted]
    if not choices and not asked:
        choices = [at for at, name in headed.items() if name] or list(filled)
    if len(choices) != 1:
        raise InputError(
            f"cannot tell which column of {path} has the labels; its headings are {header}. "
            f"Head it 'label', or choose it as in {path.name}#COLUMN"
        )
    return choices[0]


def _read_table(path: Path, file_split: str, column: str) -> Iterator[Section]:
    find = _Finder(path.parent)
    header, rows, files = _layout(read_text(path), find, path)
    labels = _label_column(header, rows, files, column, path)
    spelling: dict[str, str] = {}
    members: dict[str, dict[Path, str]] = defaultdict(dict)
    for line, cells in rows:
        if header and [*map(_heading, cells)] == header:  # Two exports joined.
            continue
        row = defaultdict(str, enumerate(cells))
        split = row[header.index("split")] if "split" in header else file_split
        if len(found := find(row[files], split)) != 1:
            problem = f"could be {found[0]} or {found[1]}" if found else f"is not a picture below {path.parent}"
            raise InputError(f"line {line} of {path}: {row[files]!r} {problem}")
        if row[labels].lower() in _MISSING:
            raise InputError(f"line {line} of {path} has no label")
        label = _number(row[labels]) or " ".join(row[labels].split())
        label = spelling.setdefault(_plain(label), unicodedata.normalize("NFC", label))
        if (earlier := members[split].setdefault(found[0], label)) != label:
            raise InputError(f"line {line} of {path} labels {row[files]} {label!r}, and an earlier line {earlier!r}")
    for split, labelled in members.items():
        yield Section(pictures.from_files(list(labelled)), list(labelled.values()), split)
