"""Conversion of dates, times and durations to seconds."""

import datetime as dt
from typing import Any

import numpy as np

from kmeans.data.records import is_missing

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_TEMPORAL_TYPES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)


def is_period(cls: type) -> bool:
    """Whether this is ``pandas.Period``. Does not import pandas."""
    return hasattr(cls, "start_time") and hasattr(cls, "freqstr")


def is_temporal(value: object) -> bool:
    """Whether this is a date, time or duration that is not missing."""
    return (isinstance(value, _TEMPORAL_TYPES) or is_period(type(value))) and not is_missing(value)


def has_timezone(value: object) -> bool:
    """Whether a value is a timezone-aware datetime or time."""
    return getattr(value, "tzinfo", None) is not None


def to_seconds(value: Any) -> float:
    """A date, time or duration in seconds. Naive values are read as UTC on every machine."""
    if isinstance(value, dt.datetime) and value.tzinfo is None:
        return dt.datetime.__sub__(value, NAIVE_EPOCH).total_seconds()  # Faster than pandas'.
    if isinstance(value, np.datetime64):
        value = value - np.datetime64(0, "s")
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value)
    elif is_period(type(value)):
        value = value.start_time
    elif not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    return float((value if value.tzinfo else value.replace(tzinfo=dt.UTC)).timestamp())
