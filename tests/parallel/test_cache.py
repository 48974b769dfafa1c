import time

from kmeans.parallel.cache import caches, drop_cache, open_cache
from tests.parallel.tasks import wait_until


def test_cache_expires_only_when_idle():
    with open_cache("fit", idle_timeout=0.01):
        time.sleep(0.05)
        assert "fit" in caches
    wait_until(lambda: "fit" not in caches)


def test_drop_cache_frees_one_owner():
    for owner in "ab":
        with open_cache(owner) as cache:
            cache.shared[0] = owner
    drop_cache("a")
    assert "a" not in caches
    with open_cache("b") as cache:
        assert cache.shared == {0: "b"}
    drop_cache("b")
