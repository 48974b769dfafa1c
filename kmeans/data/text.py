"""Parsing, classifying and normalizing the text values of a table."""

import datetime as dt
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, TypeAlias

from kmeans.errors import format_value

TextFormat: TypeAlias = Literal["integer", "decimal", "date", "formatted", "label"]
"""``"formatted"`` is a number or date that is not parsed, such as ``30%`` or ``24 Aug 2024``."""
Literals: TypeAlias = frozenset[str] | None
"""The texts that `parse_category` keeps as written in a field; `None` if it keeps every value."""

_SAMPLE_SIZE = 256  # Distinct texts that are classified in a column.
_MIN_MEASUREMENT_COUNT = 10  # Fewer distinct texts such as "1st" or "36 months" are labels.
# Not "?" or "-", which can also mean "invalid" or zero.
_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
_KEYWORDS = {"true": True, "false": False} | dict.fromkeys(_MISSING_MARKERS)

_ISO_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ](\d.*))?")
_ISO_MONTH = re.compile(r"\d{4}-\d\d")
_ISO_TIME = re.compile(r"\d\d:\d\d.*")
_UNPADDED_HOUR = re.compile(r"(?:^|(?<=[T ]))(?=\d:\d\d)")

# An unsigned exponent counts as an integer, because "12E3" can be a code.
_INTEGER = re.compile(r"[-+]?\d+(e\d+)?")
_DECIMAL = re.compile(r"[-+]?((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]\d+)")
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,100})(\.0*)?")
_DIGITS = r"(\d+([,'\u2019\s]\d{2,3})*([.,]\d+)?|\d{1,3}(\.\d{3})+(,\d+)?|[.,]\d+)"
_CURRENCY = r"([a-z]{0,3}[$¢-¥\u20a0-\u20cf]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud)"
_SIGN = r"[-+\u2212(]?\s?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMATTED_PATTERNS = (
    rf"['=\"]*{_SIGN}{_DIGITS}(e[-+]\d+)?\s?[%‰°]?[-)\"]?",  # 30%, 1,234.5, (12), '007
    rf"{_SIGN}{_CURRENCY}\s?{_SIGN}{_DIGITS}\s?[a-z]{{0,3}}\)?",  # $55, EUR 1.5m
    rf"{_SIGN}{_DIGITS}\s?{_CURRENCY}\)?",  # 55 €
    rf"{_SIGN}\d+[.,]\d+\s?[^\d\s]+",  # 2.5 kg
    r"(\d\d?[./-] ?\d\d?[./-] ?\d\d(\d\d)?|\d{4}[./-]\d\d?[./-]\d\d?)([t ,].*)?",  # 24.08.2024
    r"\d\d?[/-]\d{4}|\d{4}/\d\d?|\d{4}年.*|\d{8}t\d{4}.*",  # 08/2024
    r"([a-z]+,? )?\d\d?(st|nd|rd|th)?\W*[^\W\d]{3,}\W*\d\d(\d\d)?(\W.*)?",  # 24 Aug 2024
    rf"([a-z]+,? )?{_MONTH}\W+\d.*|\d+\W+{_MONTH}(\W+\d.*)?",  # Aug 24, 2024
    r"(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d)?([.,]\d+)?\s?([ap]\.?m\.?)?",  # 3:00 PM
)
_FORMATTED = re.compile("|".join(_FORMATTED_PATTERNS))
_MEASUREMENT = re.compile(rf"{_SIGN}{_DIGITS}\s?[^\d\s]+")  # 12 kg


def parse_category(value: Hashable, literals: Literals = frozenset()) -> Hashable:
    """The boolean, number, date or missing value that a text denotes; else the normalized text."""
    if literals is None or not isinstance(value, str):
        return value
    spelling = _normalize_spelling(value)
    text = spelling.casefold()
    if spelling in literals:
        return f"{spelling} "  # Distinct from every normalized text.
    if text in _KEYWORDS:
        return f"{text} " if text in literals else _KEYWORDS[text]
    if match := _WHOLE_NUMBER.fullmatch(text):
        return int(match[1])
    if _DECIMAL.fullmatch(text):
        return float(text)
    return (text[0].isdigit() and parse_date(spelling.upper())) or text


def infer_literals(name: Hashable, texts: Sequence[str], is_declared: bool) -> frozenset[str]:
    """The distinct ``texts`` of field ``name`` that `parse_category` must keep as written.

    These are a missing-value marker among labels (``NA``, Namibia), a second notation of a number
    (``01`` with ``1``), and texts that only letter case distinguishes, if the field ``is_declared``
    categorical. If it is not, those raise a `ValueError`.
    """
    values = {spelling: parse_category(spelling) for spelling in map(_normalize_spelling, texts)}
    counts = Counter(values.values())
    labels = [spelling for spelling, value in values.items() if isinstance(value, str)]
    if len(labels) > 1 and len(counts.keys() - {None}) == 1:
        if is_declared:
            return frozenset(labels)
        raise ValueError(
            f"The values of field {name!r} differ only in letter case: "
            f"{format_value(sorted(labels))}. "
            "If they are one category, convert them to one case. If case is significant, give "
            "the column a categorical dtype, or replace the values with integer codes."
        )
    literals = set()
    for spelling, value in values.items():
        if value is None and spelling and (labels or len(counts) == 1):
            literals.add(spelling.casefold())
        is_repeated_number = type(value) in (int, float) and counts[value] > 1
        if is_repeated_number and spelling not in (f"{value}", f"{value}.0"):
            literals.add(spelling)
    return frozenset(literals)


def _normalize_spelling(text: str) -> str:
    """Collapse whitespace, and unify the Unicode forms of accented and full-width letters."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def is_missing_marker(text: str) -> bool:
    """Whether a text denotes a missing value in a column of numbers or dates."""
    return text.strip().lower() in _MISSING_MARKERS


def parse_number(text: str) -> float | None:
    """The value of an integer or decimal literal; `None` for any other text."""
    text = text.strip().lower()
    return float(text) if _DECIMAL.fullmatch(text) or _INTEGER.fullmatch(text) else None


def parse_date(text: str) -> dt.datetime | dt.time | None:
    """The value of a year-first month, date or timestamp, or of a time; `None` for other text."""
    text = _UNPADDED_HOUR.sub("0", text.strip()).replace(" UTC", "Z")
    try:
        if match := _ISO_DATE.fullmatch(f"{text}-01" if _ISO_MONTH.fullmatch(text) else text):
            year, month, day, time = match.groups()
            return dt.datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{time or '00'}")
        return dt.time.fromisoformat(text) if _ISO_TIME.fullmatch(text) else None
    except ValueError:
        return None


def infer_text_format(texts: Sequence[str]) -> tuple[TextFormat, str]:
    """The format of a column with these distinct texts, and an example of that format.

    Missing-value markers and punctuation are not counted. The format is ``"label"`` unless most
    other texts are numbers or dates.
    """
    texts = [text for text in texts if not is_missing_marker(text) and re.search(r"[^\W_]", text)]
    has_many_values = len(texts) >= _MIN_MEASUREMENT_COUNT
    sample = texts[:: 1 + len(texts) // _SAMPLE_SIZE]
    formats = [_classify_text(text, has_many_values) for text in sample]
    counts = Counter(formats)
    text_format: TextFormat
    if 2 * counts["label"] >= len(sample):
        return "label", ""
    if 2 * counts["date"] > len(sample):
        text_format = "date"
    elif counts["formatted"] or counts["date"]:
        text_format = "formatted" if counts["formatted"] else "date"
    else:  # One decimal anywhere in the column rules out codes.
        decimal = next((text for text in texts if _DECIMAL.fullmatch(text.strip().lower())), None)
        if decimal is not None:
            return "decimal", decimal
        text_format = "integer"
    return text_format, sample[formats.index(text_format)]


def _classify_text(text: str, has_many_values: bool) -> TextFormat:
    if parse_date(text) is not None:
        return "date"
    text = text.strip().lower()
    if _INTEGER.fullmatch(text):
        return "integer"
    if _DECIMAL.fullmatch(text):
        return "decimal"
    if _FORMATTED.fullmatch(text) or (has_many_values and _MEASUREMENT.fullmatch(text)):
        return "formatted"
    return "label"
