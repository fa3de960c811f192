"""Named columns of a file or a DataFrame, with the line that each row came from."""

import dataclasses
import itertools
import os
import warnings
from typing import NoReturn, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from jaxssp.core.checks import check_choice
from jaxssp.model.labels import as_label, as_labels
from jaxssp.readers import headers
from jaxssp.readers.delimited import Cells, read_delimited
from jaxssp.readers.headers import Titles
from jaxssp.readers.numerals import is_missing, read_numerals
from jaxssp.readers.tntp import is_tntp, read_tntp
from jaxssp.readers.unpacking import open_text

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

ENCODING = "utf-8-sig"
MOST_TITLE_LINES = 100
MOST_LISTED = 10
FLAGS = {
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), 0),
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), 1),
}


@dataclasses.dataclass(frozen=True)
class Sheet:
    name: str
    cells: Cells
    # The index of each column that the reader wants, by the reader's name for it.
    places: dict[str, int]
    decimal: str | None

    @classmethod
    def read(
        cls,
        source: Source,
        required: Titles,
        optional: Titles,
        *,
        decimal: str | None,
        encoding: str,
        first_table: bool = False,
    ) -> Self:
        """With `first_table`, a second table in the file is left out, and otherwise refused."""
        if decimal is not None:
            check_choice("decimal", decimal, (".", ","))
        if isinstance(source, pd.DataFrame):
            name, cells = "the DataFrame", _frame_cells(source)
        elif isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            cells = _file_cells(name, required, encoding)
        else:
            raise TypeError(f"give the path of a CSV file or a DataFrame, not {source!r:.60}")
        places = headers.places(name, cells.header, required, optional)
        if not len(cells.lines):
            raise ValueError(f"{name} has no rows below its header")
        if cells.next_table is not None:
            found = f"{name}, line {cells.next_table} begins a second table"
            if not first_table:
                raise ValueError(f"{found}: join the two, or remove one")
            warnings.warn(f"{found}, which is not read", stacklevel=3)
        return cls(name, cells, places, decimal)

    @property
    def columns(self) -> dict[str, Shaped[np.ndarray, " N"]]:
        return {column: self.cells.columns[i] for column, i in self.places.items()}

    def __len__(self) -> int:
        return len(self.cells.lines)

    def title(self, column: str) -> str:
        """What the table calls a column."""
        return self.cells.header[self.places[column]] or column

    def rows(self, kept: slice | Bool[np.ndarray, " N"]) -> Self:
        columns, lines = [cells[kept] for cells in self.cells.columns], self.cells.lines[kept]
        return dataclasses.replace(self, cells=self.cells._replace(columns=columns, lines=lines))

    def naming(self, column: str, place: int) -> Self:
        """With one more column among those that are wanted."""
        return dataclasses.replace(self, places={column: place} | self.places)

    def spare(self, *titles: str) -> list[int]:
        """The columns that are not wanted: those with these titles, or else all."""
        chosen, taken = set(map(headers.plain, titles)), set(self.places.values())
        return [
            i
            for i, title in enumerate(self.cells.header)
            if i not in taken and (not titles or headers.plain(title) in chosen)
        ]

    def where(self, rows: int | Int[np.ndarray, " M"]) -> str:
        """Such as "prices.csv, lines 2, 7"."""
        rows = np.atleast_1d(rows)
        unit = ("row" if self.cells.delimiter is None else "line") + "s" * (len(rows) > 1)
        more = f" and {len(rows) - MOST_LISTED:,} more" * (len(rows) > MOST_LISTED)
        listed = ", ".join(map(str, self.cells.lines[rows[:MOST_LISTED]]))
        return f"{self.name}, {unit} {listed}{more}"

    def refuse(self, row: int, column: str, problem: str) -> NoReturn:
        """Raise about one cell, and show the rest of its row."""
        cells = {name: cell_text(cells[row]) for name, cells in self.columns.items()}
        rest = ", ".join(f"{self.title(c)} {cell!r}" for c, cell in cells.items() if c != column)
        shown = self.title(column) + f" {cells[column]!r}" * bool(cells[column])
        raise ValueError(f"{self.where(row)}{f' ({rest})' if rest else ''}: {shown} {problem}")

    def refuse_any(self, bad: Bool[np.ndarray, " N"], column: str, problem: str) -> None:
        if bad.any():
            self.refuse(int(bad.argmax()), column, problem)

    def labels(self, *columns: str) -> tuple[Int[np.ndarray, "C N"], list[str]]:
        """Each cell's place among the labels of these columns, and those by first appearance."""
        parts = [self.distinct(column) for column in columns]
        places: dict[str, int] = {}
        rows = []
        for column, (codes, texts) in zip(columns, parts, strict=True):
            rows.append(np.array([places.setdefault(text, len(places)) for text in texts])[codes])
            if "" in places:
                hint = "; pandas keeps labels such as NA with keep_default_na=False"
                blank = int(np.argmax(rows[-1] == places[""]))
                self.refuse(blank, column, "is blank" + hint * (self.cells.delimiter is None))
        return np.stack(rows), list(places)

    def nodes(self, tail: str, head: str) -> tuple[Int[np.ndarray, "2 N"], list[str]]:
        """As `labels`, for the two ends of links. A slip of the shift key would cut one loose."""
        codes, names = self.labels(tail, head)
        folded, _ = pd.factorize(np.array([name.casefold() for name in names], object))
        is_loose = ~np.all([np.bincount(end, minlength=len(names)) for end in codes], axis=0)
        if len(doubtful := np.flatnonzero(is_loose & (np.bincount(folded)[folded] > 1))):
            i = doubtful[-1]
            alike = " and ".join(repr(names[j]) for j in np.flatnonzero(folded == folded[i]))
            where = self.where(np.flatnonzero((codes == i).any(axis=0)))
            warnings.warn(f"{where}: {alike} are read as different labels", stacklevel=2)
        return codes, names

    def numbers(self, *columns: str, gaps: bool = False) -> Float[np.ndarray, "C N"]:
        """Columns of finite numbers with one decimal mark. With `gaps`, a missing one is NaN."""
        written = {c: self.distinct(c) for c in columns if self.columns[c].dtype.kind not in "iuf"}
        mark = self.decimal or self._decimal_mark(written)
        table = np.empty((len(columns), len(self)))
        for column, values in zip(columns, table, strict=True):
            if column in written:
                codes, texts = written[column]
                values[:], missing = read_numerals(texts, mark)[codes], is_missing(texts)[codes]
            else:
                values[:] = self.columns[column]
                missing = np.isnan(values)
            if (bad := ~np.isfinite(values) & ~(gaps & missing)).any():
                row = int(bad.argmax())
                known = f" with the decimal mark {mark!r}" * (mark == "," or bool(self.decimal))
                problem = "is missing" if missing[row] else f"is not a finite number{known}"
                self.refuse(row, column, problem)
        return table

    def flags(self, column: str, default: bool) -> Bool[np.ndarray, " N"]:
        """A column of true and false. One that is absent or wholly blank is the `default`."""
        codes, texts = self.distinct(column) if column in self.columns else (0, [""])
        if not any(texts):
            return np.full(len(self), default)
        meanings = np.array([FLAGS.get(text.lower(), -1) for text in texts])[codes]
        self.refuse_any(meanings < 0, column, "must be true or false, or 1 or 0")
        return meanings == 1

    def distinct(self, column: str) -> tuple[Int[np.ndarray, " N"], list[str]]:
        """Each cell's place among the column's different cells, and those as text."""
        codes, cells = pd.factorize(self.columns[column], use_na_sentinel=False)
        return codes, list(map(cell_text, cells))

    def _decimal_mark(self, written: dict[str, tuple[np.ndarray, list[str]]]) -> str:
        """That of the first number which can be read in only one way."""
        has_comma = any("," in text for _, texts in written.values() for text in texts)
        # Semicolons separate the cells where points may separate thousands.
        if not has_comma and self.cells.delimiter != ";":
            return "."
        doubt = None
        for column, (codes, texts) in written.items():
            for i, text in enumerate(texts):
                if "." not in text and "," not in text:
                    continue
                fits = [mark for mark in ".," if not np.isnan(read_numerals([text], mark)[0])]
                if len(fits) == 1:
                    return fits[0]
                if fits and doubt is None:
                    doubt = int(np.argmax(codes == i)), column
        if doubt is not None:
            fix = "give decimal='.' or decimal=','"
            self.refuse(*doubt, f"may have a decimal mark or a thousands separator: {fix}")
        return "."


def cell_text(cell: object) -> str:
    if isinstance(cell, str) and cell.isascii():
        return cell.strip()
    return "" if pd.isna(cell) is True else as_label(cell)


def _frame_cells(frame: pd.DataFrame) -> Cells:
    titles = [title if isinstance(title, tuple) else (title,) for title in frame.columns]
    below = [" ".join(as_labels(title[1:])) for title in titles]
    header = headers.told_apart(as_labels(title[0] for title in titles), below)
    columns = [frame.iloc[:, i].to_numpy() for i in range(len(header))]
    # An index may hold the dates, unless it merely numbers the rows.
    for i in reversed(range(frame.index.nlevels)):
        level = frame.index.get_level_values(i)
        title = "" if level.name is None else as_label(level.name)
        is_new = headers.plain(title) not in map(headers.plain, filter(None, header))
        if is_new and (title or level.dtype.kind not in "iu"):
            header, columns = [title, *header], [level.to_numpy(), *columns]
    return Cells(header, columns, frame.index.to_numpy(), None)


def _file_cells(path: str, required: Titles, encoding: str) -> Cells:
    try:
        with open_text(path, encoding) as file:
            top = list(itertools.islice(file, MOST_TITLE_LINES + 1))
            if any("\0" in line for line in top):
                raise UnicodeError
            if is_tntp(top):
                return read_tntp(path, itertools.chain(top, file))
            return read_delimited(path, top, file, required)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig').upper()} text: save it as CSV UTF-8, or "
            "give its encoding, such as encoding='cp1252' or encoding='utf-16'"
        ) from None
    except LookupError:
        raise ValueError(f"there is no encoding called {encoding!r}") from None
