"""The one reader of text tables, as programs write them and as spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SEPARATORS = "\t;,| "
MISSING = ("", "na", "n/a", "#na", "#n/a", "nan", "null", ".")
LONGEST_TITLE = 50  # Lines, besides those that start with ##.
PIECE = 2**24  # Characters that are parsed at once. Parsing takes about ten times their memory.
DECIMAL_COMMA = r"[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:e[-+]?\d+)?"
GROUPED = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"


class Header(NamedTuple):
    lines: int  # How many come before the rows.
    separator: str  # A space is any run of spaces and tabs.
    names: list[str]


def read_text(file: Path) -> str:
    """The file, decompressed as its suffix says, with "\\n" for every line end."""
    from bs4 import UnicodeDammit
    from zstandard import ZstdError

    try:
        text = UnicodeDammit(_read_bytes(file) or b"\n", user_encodings=["utf-8", "cp1252"])
    except (EOFError, ZstdError) as error:
        raise ValueError(f"{file} cannot be read as a table ({error}). Download or save it whole.") from None
    return str(text.unicode_markup).replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(file: Path) -> bytes:
    from pandas.io.common import get_handle
    from zstandard import ZstdDecompressor

    if file.suffix.lower() != ".zst":
        compression = "gzip" if file.suffix.lower() == ".bgz" else "infer"
        with get_handle(file, "rb", compression=compression, is_text=False) as opened:
            return opened.handle.read()
    # zstandard's file reader takes half a file for a whole one. Only its frames know where they end.
    rest, frames = file.read_bytes(), []
    while rest:
        frames.append((frame := ZstdDecompressor().decompressobj()).decompress(rest))
        if not frame.eof:
            raise EOFError("it ends before the end of its compressed data")
        rest = frame.unused_data
    return b"".join(frames)


def split(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    lines = [line.replace("\t", " ").strip() for line in lines] if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for fields in reader:
        if any(fields := [field.strip() for field in fields]):
            yield reader.line_num, fields


def find_header(text: str, rank: Callable[[Header, list[str]], int | None]) -> Header | None:
    """`rank` gets a candidate and the fields below it. The lowest is best, and None is no header."""
    every = (line[0] for line in re.finditer(".*\n?", text))
    notes = sum(1 for _ in itertools.takewhile(lambda line: line.startswith("##"), every))
    lines = [line[0] for line in itertools.islice(re.finditer(".*\n?", text), notes + LONGEST_TITLE)]
    # A quote in a note must not swallow the header.
    lines, found = [line.replace('"', "") for line in lines[:notes]] + lines[notes:], []
    for separator in SEPARATORS:
        for (number, fields), (_, below) in itertools.pairwise([*split(lines, separator), (0, [])]):
            if (place := rank(header := Header(number, separator, fields), below)) is not None:
                found.append((len(below) != len(fields), place, separator == " ", header))
    return min(found)[-1] if found else None


def read_pieces(file: Path, text: str, header: Header, is_text: Callable[[str], bool]) -> Iterator[Any]:
    """The frame of `read_rows` in pieces, of which there is at least one. Rows keep their numbers."""
    start = sum(len(line[0]) for line in itertools.islice(re.finditer(".*\n?", text), header.lines))
    above, rows = header.lines, 0
    while True:
        end = text.find("\n", start + PIECE) + 1 or len(text)
        piece = read_rows(file, text[start:end], header._replace(lines=0), is_text, above)
        yield piece.set_axis(piece.index + rows)
        if end == len(text):
            return
        start, above, rows = end, above + text.count("\n", start, end), rows + len(piece)


def read_rows(
    file: Path, text: str, header: Header, is_text: Callable[[str], bool] | None = None, above: int = 0
) -> Any:
    """A frame of text as it was written; or given `is_text`, with numbers in the other columns, and NaN.

    The file has `above` lines before the text.
    """
    import pandas as pd

    start, separator, names = header
    names = names[
        : max(place + 1 for place, name in enumerate(names) if name)
    ]  # Spreadsheets add empty cells.
    padded = separator + "\n" in text or text.endswith(separator)
    stream = io.BytesIO((re.sub(rf"(?m)[{separator}]+$", "", text) if padded else text).encode())
    list(itertools.islice(stream, start))
    options = {
        "sep": r"\s+" if separator == " " else separator,
        "skipinitialspace": True,
        "low_memory": False,
    }
    kinds = {place: object for place, name in enumerate(names) if not is_text or is_text(name)}
    try:
        table = pd.read_csv(stream, names=range(len(names)), dtype=kinds, na_filter=bool(is_text), **options)
    except pd.errors.ParserError as error:
        _refuse_uneven_rows(file, text, header._replace(names=names), above)
        raise ValueError(f"{file} cannot be read as a table ({error}). Check its quotes.") from None
    # Where the first row has a field too many, pandas makes an index of the first column.
    if not isinstance(table.index, pd.RangeIndex) or (not is_text and (table.iloc[:, -1] == "").any()):
        _refuse_uneven_rows(file, text, header._replace(names=names), above)
    return table.set_axis(names, axis=1)


def _refuse_uneven_rows(file: Path, text: str, header: Header, above: int) -> None:
    """A row may lack its last cells, unless spaces separate them, or one may have been typed for a tab."""
    (start, separator, _), width = header, len(header.names)
    rows = list(split(text.split("\n")[start:], separator))
    spaced = {
        j for _, fields in rows for j, field in enumerate(fields) if " " in field and fields[width - 1 :]
    }
    for number, fields in rows:
        typed = separator == "\t" and any(" " in field and j not in spaced for j, field in enumerate(fields))
        if any(fields[width:]) or (len(fields) < width and (separator == " " or typed)):
            raise ValueError(
                f"Line {above + start + number} of {file} has {len(fields)} fields, and the header has "
                f"{width}. Use one separator, write NA for a missing value, and put quotes around text that "
                "holds it."
            )


def parse_numbers(cells: Any, name: Any, separator: str | None = None) -> tuple[np.ndarray, Any]:
    """A column as numbers, and the cells that are neither those nor missing. Commas need the `separator`."""
    import pandas as pd

    column = pd.Series(cells)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, copy=True)
    rest = np.flatnonzero(np.isnan(numbers) & column.notna())
    if not len(rest):
        return numbers, column.iloc[rest]
    text = column.iloc[rest].astype(str).str.normalize("NFKC").str.strip().str.lower().str.replace("−", "-")
    text = text.str.replace(r"(?<=\d)[ '](?=\d{3})", "", regex=True)  # Other marks for thousands,
    text = text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # and for a minus.
    commas = text[text.str.contains(",") & bool(separator)]
    if len(commas) and commas.str.fullmatch(GROUPED).all():
        if separator != "," and not commas.str.contains(r"\.|,.*,").any():
            raise ValueError(
                f"The column {name!r} holds {commas.iloc[0]}, whose comma may mark decimals or "
                "thousands. Save it with a decimal point, and no mark for thousands."
            )
        text = text.str.replace(",", "")
    elif len(commas) and commas.str.fullmatch(DECIMAL_COMMA).all():
        text = text.mask(text.str.contains(","), text.str.replace(".", "").str.replace(",", "."))
    numbers[rest] = pd.to_numeric(text, errors="coerce")
    return numbers, text[np.isnan(numbers[rest]) & ~text.isin(MISSING)]
