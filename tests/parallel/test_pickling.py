from tests.parallel.tasks import run_script


def test_main_module_definitions_round_trip_and_keep_their_globals(tmp_path):
    source = """
        import abc, functools
        from dataclasses import dataclass
        from typing import Generic, TypeVar
        from kmeans.parallel import Workers

        SCALE = 2
        T = TypeVar("T")

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        class Shape(abc.ABC):
            __slots__ = ("__secret", "__weakref__")

            def __init__(self):
                self.__secret = 5

            def scaled(self):
                return SCALE * self.__secret

        class Square(Shape):
            @functools.cached_property
            def area(self):
                return fibonacci(self.scaled())

        @dataclass(slots=True)
        class Box(Generic[T]):
            value: T = 0

        with Workers(2, None) as workers:
            [(square, box)] = workers.get_runner(False).map(
                lambda shared, job: (Square(), Box(job.area)), None, [Square()]
            )
        assert (type(square), box) == (Square, Box(55))
        SCALE = 3
        assert square.scaled() == 15
    """
    run_script(tmp_path, source)
