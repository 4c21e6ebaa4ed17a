"""Workloads and engines in the test's own process, where a worker for each would be too slow."""

import tempfile
from pathlib import Path

from perfsuite.base.locations import cache_dir
from perfsuite.base.tensors import to_numpy
from perfsuite.job import Job
from perfsuite.matrix.kinds import define


def spec_of(workload, engine, root=None):
    """Both are tables, as in a matrix."""
    spec = {"root": str(root or tempfile.gettempdir()), "cache_dir": str(cache_dir())}
    spec |= {"probes": [], "profiling": False, "trees": [], "refused": []}
    for role, table in (("workload", workload), ("engine", engine)):
        part = define(f"{role}s", role, table).part([role], {})
        spec[role] = {"target": part.target, "options": part.options}
    return spec


def load(workload, engine, root=None, **extra):
    import torch

    events = []
    job = Job(spec_of(workload, engine, root) | extra, lambda *event: events.append(event))
    job.events = events
    with torch.inference_mode(False):  # an earlier job in this process may have turned it on
        job.prepared = job.prepare()
    job.load(job.prepared)
    return job


def diffusion(engine="torch", root=None, **options):
    engine = {"kind": engine} if isinstance(engine, str) else engine
    return load({"kind": "diffusion", **options}, engine, root)


def outputs(job, **inputs):
    return {name: to_numpy(leaf["array"]) for name, leaf in job.outputs(inputs).items()}


def weights_of(job):
    return Path(job.prepared["workload"]["folder"])
