import numpy as np
import pytest


@pytest.mark.correctness
def test_outputs_are_finite_and_follow_the_input(engine, workload):
    model = engine.load(workload)
    outputs = model.run()
    darker = model.run({"pixel_values": model.inputs["pixel_values"] / 2})
    assert all(np.isfinite(array).all() for array in outputs.values())
    assert not np.allclose(outputs["logits"], darker["logits"])
