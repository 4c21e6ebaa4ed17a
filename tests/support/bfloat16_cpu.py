"""Stands in for a CPU with AMX, on which OpenVINO computes in bfloat16 unless it is told not to."""

import openvino
from openvino import Type, opset13

HINT = "INFERENCE_PRECISION_HINT"


def install(monkeypatch):
    """Keep eight bits of each output's fraction. As on that CPU, its type stays float32."""
    compile_model = openvino.Core.compile_model

    def on_such_a_cpu(core, model, device, config):
        hint = Type.f32 if config.get(HINT) == "f32" else Type.bf16
        for result in model.get_results() if hint == Type.bf16 else ():
            steps = opset13.constant(256, Type.f32)
            scaled = opset13.multiply(result.input_value(0), steps)
            coarse = opset13.divide(opset13.round(scaled, "half_to_even"), steps)
            result.input(0).replace_source_output(coarse.output(0))
        compiled = compile_model(core, model, device, config | {HINT: "f32"})
        real = compiled.get_property
        compiled.get_property = lambda name: hint if name == HINT else real(name)
        return compiled

    monkeypatch.setattr(openvino.Core, "compile_model", on_such_a_cpu)
