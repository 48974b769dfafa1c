import math
from collections import namedtuple
from dataclasses import dataclass

import pytest

from kmeans import ParallelKMeans
from kmeans.centroids import Medoid, NearestToMean
from kmeans.distances import Haversine, by
from kmeans.errors import BadItemError


@pytest.mark.parametrize(
    ("a", "b", "degrees"),
    [((0, 177), (0, -179), 4), ((90, 0), (90, 77), 0), ((10, 20), (-10, -160), 180)],
)
def test_antimeridian_poles_and_antipodes(a, b, degrees):
    assert Haversine()(a, b) == pytest.approx(6371.0088 * math.radians(degrees), abs=1e-3)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([(0, 0), (139.7, 35.7)], r"items\[1\] has latitude 139.7.*swap"),
        ([(0, 0), (1, math.nan)], r"items\[1\] has NaN in column 'longitude'"),
        ([(1, 2, 3)], r"items\[0\].*\(latitude, longitude\)"),
    ],
)
def test_invalid_coordinates_error_names_the_row(points, message):
    with pytest.raises(BadItemError, match=message):
        Haversine().encode(points)


LonLat = namedtuple("LonLat", "lon lat")


@dataclass
class Position:
    longitude: float
    latitude: float


@pytest.mark.parametrize("centroid", [Medoid(), NearestToMean()])
@pytest.mark.parametrize(
    "form", [LonLat, Position, lambda x, y: {"lng": x, "lat": y}, lambda x, y: {"lat": y, "lon": x}]
)
def test_named_keys_are_read_by_name(form, centroid):
    points = [(60, 0), (60, 40), (61, 20), (-5, 1), (0, 30), (3, 12)]
    distance = by(lambda point: form(point[1], point[0]), Haversine())
    named, plain = (
        ParallelKMeans(metric, centroid, seed=0).fit(2, points)
        for metric in (distance, by(tuple, Haversine()))
    )
    assert named.transform(points).tolist() == plain.transform(points).tolist()
    assert distance((60, 0), (61, 0)) == pytest.approx(6371.0088 * math.radians(1))


def test_ambiguous_field_names_raise():
    with pytest.raises(BadItemError, match="not a flat vector"):
        Haversine()({"x": 1, "y": 2}, {"x": 1, "y": 3})
