"""Passing the items' weights to a centroid function that has a parameter named ``weights``."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np

from kmeans.capabilities.dispatchers import adapt_dispatcher
from kmeans.errors import get_name
from kmeans.protocols import Floats


def adapt_weights_parameter(centroid: Callable[..., Any]) -> Callable[..., Any] | None:
    """The centroid as ``call(items, weights=None)``, or `None` if it does not take weights.

    A default other than `None`, as `functools.partial` sets, is the caller's own value: it is kept.
    """
    try:
        parameters = signature(centroid).parameters
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return None
    parameter = parameters.get("weights")
    index = list(parameters).index("weights") if parameter else 0
    if not (parameter and index and parameter.kind <= Parameter.KEYWORD_ONLY):
        return None
    is_required = parameter.default is Parameter.empty
    if not (is_required or parameter.default is None):
        return None
    is_positional = index == 1 and parameter.kind != Parameter.KEYWORD_ONLY
    adapted = partial(_call_centroid, adapt_dispatcher(centroid), is_required, is_positional)
    vars(adapted).update(__name__=get_name(centroid))
    return adapted


def _call_centroid(
    centroid: Callable[..., object],
    is_required: bool,
    is_positional: bool,
    items: Sequence[object],
    weights: Floats | None = None,
) -> object:
    if weights is None and not is_required:
        return centroid(items)
    weights = np.ones(len(items)) if weights is None else weights
    return centroid(items, weights) if is_positional else centroid(items, weights=weights)
