"""Which cases are paired, and what each side of a pair runs."""

import tomllib

import pytest

from perfsuite.matrix.expand import expand
from perfsuite.matrix.loosened import loosened
from perfsuite.matrix.pairing import Rename, likely_renames, pair_cases
from perfsuite.matrix.plugins import registered
from perfsuite.matrix.sides import as_shipped, differences, is_same_job
from perfsuite.matrix.tables import Block, Defaults, Document
from perfsuite.matrix.validate import validate
from perfsuite.sdk import UNDER_TEST
from perfsuite.sdk.options import LIMIT, declared_groups

PYTHON = 'kind = "python"\nfactory = "bench:make"'
ONNX = 'kind = "onnx"\npath = "net.onnx"'


def cases(params="", *, name="w", workload=PYTHON, on="e", engine='kind = "python"', block=""):
    text = (
        f"[engines.{on}]\n{engine}\n[workloads.{name}]\n{workload}\n"
        f'[[matrix]]\nworkload = "{name}"\nengine = "{on}"\nparams = {{ {params} }}\n{block}'
    )
    return expand(validate(Document, tomllib.loads(text), []))


def paired(base, head, unset=None):
    pairs = pair_cases(base, head, lambda old, new: is_same_job(old, new, unset))
    return {new: old.id for new, old in pairs.items()}


def option_tables():
    kinds = [*registered("engines").values(), *registered("workloads").values()]
    return [kind.load().options_type for kind in kinds]


@pytest.mark.parametrize("table", [Defaults, Block, *option_tables()])
def test_every_key_declares_its_group(table):
    assert [key for key, group in declared_groups(table).items() if group is None] == []


def test_what_chooses_the_code_or_the_model_is_under_test():
    named = {
        "path",
        "model",
        "revision",
        "factory",
        "build",
        "threads",
        "python",
        "requires",
        "env",
    }
    groups = [declared_groups(table) for table in (Defaults, *option_tables())]
    assert {each[key] for each in groups for key in named & each.keys()} == {UNDER_TEST}


LOOSER = {
    "threshold": {"block": 'threshold = "9%"'},
    "ceiling": {"block": 'ceiling = "90%"'},
    "memory_floor": {"block": 'memory_floor = "1GB"'},
    "growth_floor": {"block": 'growth_floor = "1GB"'},
    "tail_threshold": {"block": 'tail_threshold = "90%"'},
    "startup_threshold": {"block": 'startup_threshold = "90%"'},
    "cpu_threshold": {"block": 'cpu_threshold = "90%"'},
    "compare_time": {"block": 'compare_time = "1s"'},
    "min_time": {"block": 'min_time = "1ms"'},
    "max_warmup": {"block": 'max_warmup = "1ms"'},
    "min_samples": {"block": "min_samples = 1"},
    "gate": {"block": 'gate = "latency"'},
    "tolerance": {"block": "tolerance.rtol = 0.5"},
    "repeatable": {"workload": PYTHON + "\nrepeatable = false"},
    "optional": {"engine": 'kind = "python"\noptional = true'},
}


def test_every_limit_of_a_comparison_is_seen_to_loosen():
    tables = (Defaults, Block, *option_tables())
    limits = {key for t in tables for key, group in declared_groups(t).items() if group is LIMIT}
    # Known faults are for `check`.
    assert limits - {"known_faults", "budget", "precision"} == set(LOOSER)
    (usual,), (budgeted,) = cases(), cases(block='budget.latency = "1s"')
    for key, edit in LOOSER.items():
        assert key in " ".join(loosened(usual, *cases(**edit)))
    assert (loosened(budgeted, usual), loosened(usual, budgeted)) == (["budget.latency"], [])
    server, api = 'kind = "server"\ncommand = "a {port}"\n', 'kind = "http"\npath = "/"'
    fine, coarse = (
        cases(engine=f'{server}precision = "{p}"', workload=api)[0] for p in ("int8", "int4")
    )
    assert (loosened(fine, coarse), loosened(coarse, fine)) == (["precision from int8 to int4"], [])


@pytest.mark.parametrize(
    ("base", "head", "unset", "expected"),
    [
        ("n = [1, 2]", "n = [2, 3]", {}, {"n_2": "n_2"}),
        ("n = [1, 2]", "n = [1, 2], x = 5", {}, {"n_1-x_5": "n_1", "n_2-x_5": "n_2"}),
        ("n = [1, 2], x = 5", "n = [1, 2]", {}, {"n_1": "n_1-x_5", "n_2": "n_2-x_5"}),
        ("n = 1", "n = 1, x = [4, 5]", {"x": 5}, {"n_1-x_5": "n_1"}),
        ("n = 1", "n = 1, x = [4, 5]", {}, {"n_1-x_4": "n_1", "n_1-x_5": "n_1"}),
        ("n = 1, x = [4, 5]", "n = 1", {"x": 5}, {"n_1": "n_1-x_5"}),
        ("n = [1, 2]", "size = [2, 1]", {}, {"size_1": "n_1", "size_2": "n_2"}),
        ("n = 1", "size = 7", {}, {"size_7": "n_1"}),
        ("n = 1", "n = 2, x = 5", {}, {}),
    ],
)
def test_params(base, head, unset, expected):
    in_full = {f"w-e-{new}": f"w-e-{old}" for new, old in expected.items()}
    assert paired(cases(base), cases(head), unset) == in_full


def test_a_new_param_is_paired_at_the_value_that_the_base_had():
    conv = {"workload": 'kind = "conv"\nbatch = 4', "engine": 'kind = "torch"'}
    assert paired(cases(**conv), cases("batch = [1, 4]", **conv)) == {"w-e-batch_4": "w-e"}
    ort = 'kind = "onnxruntime"'
    (fixed,) = cases(workload=ONNX + "\ninputs.x.shape = [4, 8]", engine=ort)
    sized = cases("n = [1, 4]", workload=ONNX + '\ninputs.x.shape = ["n", 8]', engine=ort)
    assert paired([fixed], sized) == {"w-e-n_4": "w-e"}
    assert as_shipped(fixed, sized[1]).workload.options == fixed.workload.options


def test_was_pairs_a_rename_in_both_directions_and_yields_to_the_same_name():
    old = cases("n = 1")
    new = cases(
        "n = 1",
        name="v",
        workload=PYTHON + '\nwas = "w"',
        on="f",
        engine='kind = "python"\nwas = "e"',
    )
    assert paired(old, new) == {"v-f-n_1": "w-e-n_1"}
    assert paired(new, old) == {"w-e-n_1": "v-f-n_1"}
    assert paired(old + new, new) == {"v-f-n_1": "v-f-n_1"}
    assert new[0].fingerprint == old[0].fingerprint
    assert list(likely_renames(old, new)) == []


def test_a_vanished_name_of_the_same_kind_is_suggested():
    other = cases(name="other", workload='kind = "python"\nfactory = "bench:other"')
    assert list(likely_renames(other + cases(), cases(name="v"))) == [
        Rename("workload", "w", "v", is_sure=True)
    ]
    unlike = cases(name="v", workload='kind = "conv"', engine='kind = "torch"')
    assert list(likely_renames(cases(), unlike)) == []


def test_the_base_runs_heads_job_on_its_own_model_and_options():
    ort = 'kind = "onnxruntime"\n'
    (own,) = cases(workload=ONNX + "\nitems = 2", engine=ort + 'requires = "a==1"')
    (job,) = cases(
        workload=ONNX.replace("net", "v2") + "\nseed = 3",
        engine=ort + 'threads = 2\nsession.optimization = "none"',
        block='min_time = "9s"',
    )
    base = as_shipped(own, job)
    assert base.workload.options == {"path": "net.onnx", "seed": 3}
    assert (base.engine.options, base.settings.min_time) == ({"requires": ["a==1"]}, 9)
    found = differences(base, job, (Defaults(), Defaults(build="make")))
    assert {each.key: (each.base, each.head) for each in found} == {
        "build": (None, "make"),
        "workload.path": ("net.onnx", "v2.onnx"),
        "engine.requires": (["a==1"], None),
        "engine.threads": (None, 2),
        "engine.session.optimization": (None, "none"),
    }


def test_a_param_that_one_side_lacks_stays_with_the_other():
    (own,) = cases("old = 1", workload=PYTHON + "\nparams.shared = 1")
    (job,) = cases("new = 1", workload=PYTHON + "\nparams.shared = 2")
    assert as_shipped(own, job).workload.options["params"] == {"old": 1, "shared": 2}


def test_a_renamed_workloads_plain_and_loaded_cases_each_find_their_own():
    def both(name, workload):
        loaded = cases(name=name, workload=workload, block="load = { concurrency = 2 }")
        return [*cases(name=name, workload=workload), *loaded]

    pairs = paired(both("old", PYTHON), both("new", f'{PYTHON}\nwas = "old"'))
    assert pairs == {"new-e": "old-e", "new-e-concurrency_2": "old-e-concurrency_2"}
