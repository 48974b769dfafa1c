"""`ParallelKMeans.fit_radius`: the options that apply to it, and its result."""

from kmeans.algorithms.problem import RunResult
from kmeans.algorithms.radius.leaders import cover_items
from kmeans.backends import BudgetExhaustedError
from kmeans.data.arguments import check_real
from kmeans.errors import format_value, get_name
from kmeans.fitting.options import Settings
from kmeans.fitting.recorder import Recorder
from kmeans.fitting.runs import Run
from kmeans.fitting.session import FitSession
from kmeans.protocols import T
from kmeans.results.clustering import Clustering

# For each option that has no meaning here: the values that disable it, and the reason.
_REFUSED_OPTIONS: dict[str, tuple[tuple[object, ...], str]] = {
    "init": ((None,), "it selects centers in input order, so put preferred items first"),
    "refine": ((None, "none"), "moving a center could leave an item beyond the radius"),
    "restarts": ((1,), "it is deterministic, so every run would be the same"),
    "train_size": ((None,), "the centers of a sample would not cover the other items"),
    "trim": ((0,), "it covers every item, so an outlier gets a cluster of its own"),
    "on_pass": ((None,), "it makes no passes to report or to stop after"),
}


def check_radius_options(radius: float, settings: Settings[T]) -> None:
    """Raise for an invalid ``radius``, or for a setting that a fit by radius cannot honor."""
    check_real("radius", radius, "0 or more", lambda value: value >= 0)
    for name, (allowed, reason) in _REFUSED_OPTIONS.items():
        value = getattr(settings, name)
        if (name == "init" and value is not None) or value not in allowed:
            raise ValueError(
                f"fit_radius cannot use {name}={format_value(value)}: {reason}. "
                f"Use a model without {name}."
            )


def fit_by_radius(session: FitSession[T], radius: float) -> Clustering[T]:
    """The clustering in which every item is within ``radius`` of its nearest center."""
    distance = session.problem.backend.objective.distance
    if session.problem.backend.objective.kind == "sites":
        raise ValueError(
            f"The distance {get_name(distance)} measures items against sites, but fit_radius "
            "selects items as centers. Give a square matrix."
        )
    if session.weights is not None and not session.weights.any():
        raise ValueError(f"{format_value(distance)} skips every item. Give other items.")
    try:
        snapshot = cover_items(session.problem, radius, Recorder(session.progress, None))
    except BudgetExhaustedError:
        raise ValueError(
            f"max_calls is {session.settings.max_calls}, but covering every item within "
            f"radius={radius} takes more distance calls. Increase max_calls or radius."
        ) from None
    run = Run(RunResult(snapshot, "assigned"), snapshot.centers, [], snapshot.cost)
    return session.create_result(run, len(snapshot.centers))
