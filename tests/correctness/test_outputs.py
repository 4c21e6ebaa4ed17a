import numpy as np
import pytest


@pytest.mark.correctness
def test_agrees_with_the_reference(case):
    case.check()


@pytest.mark.correctness
@pytest.mark.perf_cases("resnet50")
def test_outputs_follow_the_input(engine, workload):
    model = engine.load(workload)
    darker = model.run({"pixel_values": model.inputs["pixel_values"] / 2})
    assert not np.allclose(model.run()["logits"], darker["logits"])
