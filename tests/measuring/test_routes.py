import json

from perfsuite.measuring.launching.forks.routes import Costly, Imports, Routes
from perfsuite.worker.import_log import step_of


def servers_for(routes, **seconds):
    """The modules that each of a case's servers imports."""
    libraries = {step_of(name, {}): taken for name, taken in seconds.items()}
    inner = {step: {} for step in libraries}
    imports = Imports()
    report = {"libraries": libraries, "light": {}, "timed": [], "inner": inner}
    routes.learn("case", imports, report | {"reads_own_files": False})
    return [[json.loads(step)[0] for step in leg] for leg in imports.route]


def test_an_import_that_was_quick_after_another_gets_a_server_where_it_is_slow():
    routes = Routes(Costly())
    assert servers_for(routes, core=2, models=0.01) == [["core"], ["models"]]
    assert servers_for(routes, models=2, tail=0.01) == [["models"], ["tail"]]


def test_two_sides_split_the_same_imports_alike_whatever_they_took():
    costly = Costly()
    base = servers_for(Routes(costly), first=1, second=0.01, third=1)
    assert servers_for(Routes(costly), first=0.01, second=1, third=0.01) == base


def test_two_sides_share_the_same_parts_of_a_lazy_library_whatever_they_took():
    def route(costly, seconds):
        routes = Routes(costly)
        for name in ("library.one", "library.two"):
            step, imports = step_of(name, {}), Imports()
            report = {"libraries": {step: 1}, "inner": {step: {"library.core": seconds}}}
            routes.learn(name, imports, report | {"light": {}, "timed": [], "reads_own_files": 0})
        return routes.with_shared_legs(imports).route

    costly = Costly()
    assert route(costly, 0.06) == route(costly, 0.04) != route(Costly(), 0.04)
