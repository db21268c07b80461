"""Find the rows that summarise others, such as totals and means. A label raises the question and the numbers answer."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import count, takewhile
from math import comb
from typing import Any, NamedTuple

import numpy as np

from thetahat.arrays import Array
from thetahat.tables.cells import is_nondetect, without_numbers
from thetahat.tables.columns import Column, TextColumn, TypedColumn

Summaries = tuple[dict[int, str], dict[int, str]]

_LEAST_TERMS = 5  # Among fewer small counts, the last is too often the sum of the others by chance.
_COINCIDENCE = 1e-4  # A row of data may pass for a summary this often, on its numbers alone.
# And this often if it also has the label of one, which few rows of data do: one such as Mean, or one such as Max.
_WITH_A_PLAIN_LABEL, _WITH_ANY_LABEL = 0.02, 0.001
_NO_EVIDENCE = 0.2  # As when a 0 or a 1 is the rounded mean of others.
_LONGEST_RUN = 10  # Of summary rows; pandas' describe() gives eight.
_TRIED = 9  # Rows that decide whether a repeated label is a level. So many agree by chance far under the levels above.


def _deviations(values: Array) -> Array:
    return np.array([values.std(), values.std(ddof=1)])


def _quartiles(values: Array) -> Array:
    """Return both quartiles, by the rules of Excel's two functions, of SAS, and of Tukey's hinges."""
    rules = (np.quantile(values, [0.25, 0.75], method=x) for x in ("linear", "weibull", "averaged_inverted_cdf"))
    ordered, half = np.sort(values), (len(values) + 1) // 2
    return np.array([*rules, [np.median(ordered[:half]), np.median(ordered[-half:])]])


# For each statistic: its values, the words that seldom mean anything else, and those that often do.
_STATISTICS: dict[str, tuple[Callable[[Array], Any], str, str]] = {
    "sum": (
        np.sum,
        "(?:grand |sub[- ]?|sous-)?tota(?:ls?|le|al|ux)|sum|(?:gesamt|zwischen)?summe|(?:ins)?gesamt|somme|итого|всего"
        "|[合总總小共][计計]|합계",
        "suma|soma|somma|summa|som|all|overall|world|razem|toplam|σ",
    ),
    "mean": (
        np.mean,
        "means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|gemiddelde|среднее|平均[值値]?|均值",
        "m[eé]dia|mittel|medel|ave?|all|overall",
    ),
    "median": (np.median, "m[eé]dian[ae]?|медиана|中位数|中央値", "med"),
    "sd": (
        _deviations,
        r"(?:standard|std?\.?)[ _]?dev(?:iation)?|standardabweichung|[eé]cart[- ]type|desviaci[oó]n \S+"
        "|[标標][准準]偏?差",
        r"s\.?d|std|stabw|σ",
    ),
    "se": (lambda x: _deviations(x) / np.sqrt(len(x)), r"(?:standard|std\.?)[ _]?err(?:or)?", r"s\.?e|sem"),
    "variance": (lambda x: _deviations(x) ** 2, "varian(?:ce|z|za)|方差", "var"),
    "count": (len, "count|sample size|anzahl", "n|number|obs|nombre|effectif|recuento|计数|个数|样本[数量]"),
    "min": (np.min, "minimum|минимум|最小[值値]", "m[ií]n(?:imo)?|lowest"),
    "max": (np.max, "maximum|максимум|最大[值値]", "m[aá]x(?:imo)?|highest"),
    "range": (np.ptp, "spannweite", "range|[eé]tendue"),
    "cv": (lambda x: np.outer([1, 100], _deviations(x) / x.mean()), "coefficient of variation", r"c\.?v|rsd"),
    "iqr": (lambda x: np.diff(_quartiles(x)), "inter-?quartile range|iqr", "iq range"),
    "quartile": (_quartiles, r"(?:lower|upper|first|third|\d\S*) quartile", r"^q\d+$|\d+[a-z]{2} qu\."),
    # These cannot be checked, so such a row at the edge of the data is in doubt.
    "other": (lambda x: np.nan, r"\d\S* percentile|skewness|kurtosis|detection limit|lo[dq]", "skew"),
}


@cache
def _pattern(words: str) -> re.Pattern[str]:
    """Return a pattern for one of the words at either end of a label, as in "Site A total" and "Mean (n = 12)"."""
    letter = r"[^\W\d_\u2e80-\ud7ff]"  # Chinese and Japanese have no spaces between words.
    return re.compile(rf"^\W*(?:{words})(?!{letter}|\d)\W*|\W*(?<!{letter})(?:{words})\W*$")


_ANY_WORD = "|".join(words for _, *both in _STATISTICS.values() for words in both)
# In Arrow's syntax, which has no look-arounds: it finds at least the labels that `_pattern` does.
LOOSE_LABEL = rf"^\W*(?:{_ANY_WORD})(?:[^a-z0-9]|$)|(?:^|[^a-z])(?:{_ANY_WORD})\W*$"


class _Label(NamedTuple):
    text: str
    rows: Array
    column: TextColumn
    statistics: list[str]
    is_plain: bool  # It seldom means anything but a summary.
    group: str  # The rest of the text: "site a" in "Site A total".

    @property
    def level(self) -> float:
        """How often a row of data with this label may pass for a summary."""
        return _WITH_A_PLAIN_LABEL if self.is_plain else _WITH_ANY_LABEL

    @property
    def is_out_of_place(self) -> bool:
        return not self.group and self.column.kind in ("number", "date")


class _Match(NamedTuple):
    chance: float  # That a row of data would agree as well.
    is_full: bool  # Every number of the row agrees.
    block: Array  # The rows that it summarises.


def find_summaries(worded: Iterable[Column], every_column: Iterable[Column], n_rows: int) -> Summaries:
    """Return the labels of the rows that are surely summaries, and of those in doubt. They lie in `worded` columns."""
    labels = [label for column in worded if isinstance(column, TextColumn) for label in _labels(column)]
    columns = list(every_column) if labels else []
    numbers = [x for x in map(_readable, columns) if x is not None and np.isfinite(x).any()]
    # A label that proves to be data changes the numbers of the others, so they are judged again. Those at the edges
    # of the table, which are the likeliest summaries, are given up last.
    for spares_edges in (True, False, False):
        if not (labels and numbers) or len((split := _Split(labels, columns, numbers, n_rows)).data) < 2:
            return {}, {}
        found = split.judge(labels)
        kept = found[0] | found[1]
        labels = [
            x for x in labels if x.rows[0] in kept or (spares_edges and len(x.rows) == 1 and split.at_edge(x.rows[0]))
        ]
    return found


def _labels(column: TextColumn) -> Iterator[_Label]:
    """Yield the labels that may mark summaries, and the lack of one in the last few rows alone."""
    if len(column.codes) > 2 * _LEAST_TERMS and column.texts[column.codes[-1]] == "":
        rows = np.flatnonzero(column.codes == column.codes[-1])
        if rows[0] == len(column.codes) - len(rows) and 1 < len(rows) < min(_LONGEST_RUN, rows[0] / 2):
            yield _Label("", rows, column, ["sum", "mean", "sd", "se"], False, "-")
    # A million numbered labels have one form.
    forms = set(without_numbers("\0".join(column.texts).casefold()).split("\0"))
    if not (worded := {form for form in forms if len(form) <= 60 and _pattern(_ANY_WORD).search(form)}):
        return
    folded = [text.casefold() for text in column.texts]
    suspects = [code for code, text in enumerate(folded) if without_numbers(text) in worded]
    rows = np.flatnonzero(np.isin(column.codes, suspects))
    counts, most = np.bincount(column.codes[rows], minlength=len(folded))[suspects], max(len(column.codes) / 3, 1)
    if counts.min() > most:  # Each summary needs two rows of data.
        return
    rows, levels = rows[np.argsort(column.codes[rows], kind="stable")], set(folded)
    for code, own in zip(suspects, np.split(rows, counts.cumsum()[:-1]), strict=True):
        is_value = is_nondetect(text := folded[code]) and (column.kind != "text" or not text.isalpha())  # As <LOD is.
        is_numbered = re.fullmatch(r"q\d+", text) and not levels.isdisjoint({"q2", "q4"})  # Quarters, or questions.
        if is_value or is_numbered or not 0 < len(own) <= most:
            continue
        names = [name for name, (_, *words) in _STATISTICS.items() if _pattern("|".join(words)).search(text)]
        _, plain, other = _STATISTICS[names[0]]
        group = re.sub(r"^(?:for|of) |^n ?= ?\d+\W*$", "", _pattern(f"{plain}|{other}").sub("", text, 1))
        word = _pattern(plain).search(text)
        is_plain = bool(word and (not group or group in levels or (names[0] in ("sum", "mean") and word.start())))
        yield _Label(column.texts[code], own, column, names, is_plain, group)


def _readable(column: Column) -> Array | None:
    if isinstance(column, TextColumn):
        return column.readable_numbers()
    return column.values if isinstance(column, TypedColumn) else None


class _Split:
    """The rows that bear no suspect label, as blocks of neighbours, against which the others are judged."""

    def __init__(self, labels: list[_Label], columns: Sequence[Column], numbers: list[Array], n_rows: int) -> None:
        self.columns, self.numbers = [x for x in columns if isinstance(x, TextColumn)], numbers
        self.is_data = np.ones(n_rows, bool)
        self.is_data[np.concatenate([label.rows for label in labels])] = False
        self.data = np.flatnonzero(self.is_data)
        self.starts, self.stops = np.flatnonzero(np.diff(self.is_data, prepend=False, append=False)).reshape(-1, 2).T
        self._of_all_rows: dict[tuple[int, str], Any] = {}

    def at_edge(self, row: int) -> bool:
        return not self.data[0] < row < self.data[-1]

    def judge(self, labels: list[_Label]) -> Summaries:
        certain, doubtful, blocks, weak = {}, {}, {}, {}
        for label in labels:
            if len(label.rows) > 1 and self._is_level(label):
                continue
            for row in label.rows.tolist():
                match = self._match(label, row)
                if match and self._is_certain(label, row, match):
                    certain[row], blocks[row] = label.text, match.block
                elif len(label.rows) > 1 or self._is_suspect(label, row, match):
                    doubtful[row] = label.text
                if match and match.is_full:
                    weak[row] = label.text, match.chance
        for row in weak.keys() - certain.keys():  # Summaries come in runs, as Min and Max do.
            text, run = weak[row][0], [row]
            for step in (-1, 1):
                run += takewhile(lambda other: other in weak or other in blocks, count(row + step, step))
            chance = np.prod([weak[other][1] for other in run if other in weak])
            if len(run) > 1 and (chance < _WITH_ANY_LABEL or not blocks.keys().isdisjoint(run)):
                certain[row] = text
            elif len(run) > 1 and (chance < _WITH_A_PLAIN_LABEL or self.at_edge(row)):
                doubtful[row] = text
        doubtful |= self._strays(certain, blocks, labels[0].column)
        return certain, {row: text for row, text in doubtful.items() if row not in certain}

    def _is_certain(self, label: _Label, row: int, match: _Match) -> bool:
        if not match.is_full:
            return match.chance < (_WITH_ANY_LABEL if label.is_plain else _COINCIDENCE)
        if label.is_plain:
            return len(label.rows) > 1 or match.chance < (_NO_EVIDENCE if self.at_edge(row) else _WITH_A_PLAIN_LABEL)
        return match.chance < (_WITH_A_PLAIN_LABEL if len(label.rows) > 1 else _WITH_ANY_LABEL)

    def _is_suspect(self, label: _Label, row: int, match: _Match | None) -> bool:
        if match and match.chance < _NO_EVIDENCE and (match.is_full or label.is_plain):
            return True
        if self.at_edge(row):
            return label.is_plain or label.is_out_of_place
        return label.is_plain and self._stands_out(label, row)

    def _is_level(self, label: _Label) -> bool:
        rows = label.rows[np.unique(np.linspace(0, len(label.rows) - 1, _TRIED).astype(int))].tolist()
        matches = [self._match(label, row) for row in rows]
        # Each row was tried against three blocks, which triples its chance.
        chances = [min(3 * x.chance, 1) for x in matches if x and (x.is_full or "sum" in label.statistics)]
        if 2 * len(chances) > len(rows) and np.prod(chances) * comb(len(rows), len(chances)) < label.level:
            return False
        return not (label.is_plain and all(self._stands_out(label, row) for row in rows))

    def _stands_out(self, label: _Label, row: int) -> bool:
        """Whether a row whose numbers do not agree is still unlike data, as a total that is out of date."""
        if label.is_out_of_place or re.search("(?i)sub|grand", label.text):
            return True
        return "sum" in label.statistics and any(
            x[row] > top > 0 for x, top in zip(self.numbers, self._tops, strict=True)
        )

    @cached_property
    def _tops(self) -> list[float]:
        """Halfway from each column's largest value to the sum of two such."""
        return [1.5 * np.fmax.reduce(x[self.data]) for x in self.numbers]

    def _strays(self, certain: dict[int, str], blocks: dict[int, Array], column: TextColumn) -> dict[int, str]:
        """Return a few rows just below a closing summary that none accounts for: "Skewness" or "25%"."""
        closing = [row for row, block in blocks.items() if block[-1] < row]
        covered = np.zeros(len(self.is_data), bool)
        for block in blocks.values():
            covered[block] = covered[block] | (block is not self.data or len(closing) == len(blocks) == 1)
        first = min(closing, default=len(covered))
        strays: dict[int, str] = {}
        for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True):
            if start > first and start - 1 in certain and stop - start <= _LONGEST_RUN and not covered[start]:
                strays |= {row: column.texts[column.codes[row]] for row in range(start, stop)}
        return strays

    def _blocks(self, label: _Label, row: int) -> Iterator[Array]:
        """Yield what a row might summarise: the block above or below it, all the data, or the rows of its own group."""
        below = int(np.searchsorted(self.starts, row))
        if len(self.starts) > 1:
            yield from map(np.arange, *(ends[max(below - 1, 0) : below + 1] for ends in (self.starts, self.stops)))
        yield self.data
        if self.at_edge(row):
            own = [code for code, text in enumerate(label.column.texts) if text.casefold() == label.group]
            yield np.flatnonzero(self.is_data & np.isin(label.column.codes, own))
            yield from (np.flatnonzero(self.is_data & (x.codes == x.codes[row])) for x in self.columns)

    def _match(self, label: _Label, row: int) -> _Match | None:
        """Return the first block with which all the row's numbers agree, or else the one with which some agree best."""
        best = None
        for block in self._blocks(label, row):
            for name in (name for name in label.statistics if len(block) >= (2 if name == "sum" else 3)):
                chances = self._chances(name, row, block)
                if agreeing := [chance for chance in chances if chance is not None]:
                    match = _Match(float(np.prod(agreeing)), None not in chances, block)
                    if match.is_full:
                        return match
                    best = match if best is None or match.chance < best.chance else best
        return best

    @np.errstate(all="ignore")
    def _chances(self, name: str, row: int, block: Array) -> list[float | None]:
        """Return, for each number of a row, the chance that a datum would match as well; None if it differs."""
        chances: list[float | None] = []
        for at, column in enumerate(self.numbers):
            known, value = self._of_all_rows if block is self.data else {}, float(column[row])
            if (at, name) not in known and np.isfinite(value):
                x = (x := column[block])[np.isfinite(x)]
                known[at, name] = len(x) > 1 and (x, _STATISTICS[name][0](x), x.mean(), np.ptp(x) and x.std())
            if not (np.isfinite(value) and known[at, name]):
                continue
            x, targets, mean, spread = known[at, name]
            # A spreadsheet adds the values before it rounds them.
            agrees = np.min(np.abs(targets - value)) <= _slack(value) + 1e-3 * abs(value) * (name == "sum")
            if spread or value != x[0]:  # A number that the whole block shares, such as its year, says nothing.
                distance = np.fmax(spread, 5 * abs(value - mean) - 4 * spread)  # Few data lie far out.
                # A small block hides how common the value is.
                share = agrees and max((x == value).mean(), (column[self.data[:1000]] == value).mean())
                chances.append(float(np.fmin(np.fmax(_slack(value) / distance, share), 1)) if agrees else None)
        return chances


def _slack(value: float) -> float:
    """Return how far a number may be from the one that was rounded to give it."""
    return 10.0 ** -_decimals(value) / 2 + 1e-9 * abs(value)


def _decimals(value: float) -> int:
    return len(np.format_float_positional(value).partition(".")[2])


def summary_in_last_row(column: Column, every_column: Iterable[Column]) -> str | None:
    """Return "sum" or "mean" if the column's last value is that of the others and chance cannot explain it."""
    if (values := _numbers(column)) is None:
        return None
    if _ends_in_its_sum(values):
        return "sum"
    if _chance_of_its_mean(values) is None:  # This spares a pass over the other columns.
        return None
    chances = [_chance_of_its_mean(each) for each in map(_numbers, every_column) if each is not None]
    return "mean" if None not in chances and np.prod(np.array(chances)) < _COINCIDENCE else None


def _numbers(column: Column) -> Array | None:
    values = _readable(column) if column.kind == "number" else None
    return values if values is not None and len(values) > _LEAST_TERMS and np.isfinite(values[-1]) else None


def _ends_in_its_sum(values: Array) -> bool:
    last, above = values[-1], values[:-1]
    # The nearest rows settle nearly every file, with no pass over a long column.
    if any((np.abs(rows) >= abs(last) / 2).any() for rows in (above[-50:], above)):
        return False
    terms = above[np.abs(above) > 0]
    # A spreadsheet adds the values before it rounds them.
    return len(terms) >= _LEAST_TERMS and abs((terms / last).sum() - 1) < 1e-3


@np.errstate(all="ignore")
def _chance_of_its_mean(values: Array) -> float | None:
    """Return how likely a datum is to match the others' mean to all its digits; None if the last value does not."""
    last, above = values[-1], values[:-1]
    if np.isnan(total := above.sum()):
        above = above[~np.isnan(above)]
        total = above.sum()
    decimals, slack = _decimals(last), _slack(last)
    if len(above) < _LEAST_TERMS or not abs(last - total / len(above)) <= slack:
        return None
    if decimals and (above.round(decimals - 1) == above).all():  # It has a digit that no other value has.
        return 0.1 ** len(above)
    return float(np.fmin(max(slack / above.std(), (above == last).mean()), 1))
