"""MiniLM from a sentence to its embedding, on three runtimes and in two precisions."""

import numpy as np
from tokenizers import Tokenizer

NAMES = ("input_ids", "attention_mask", "token_type_ids")


def _embedder(run):
    tokenizer = Tokenizer.from_file("tokenizer.json")
    tokenizer.no_padding()

    def embed(sentence):
        tokens = tokenizer.encode(sentence)
        rows = (tokens.ids, tokens.attention_mask, tokens.type_ids)
        inputs = {name: np.array([row]) for name, row in zip(NAMES, rows, strict=True)}
        return run(inputs).mean(axis=1)

    return embed


def _on_torch(quantized):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    if quantized:
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})

    @torch.inference_mode()
    def run(inputs):
        tensors = {name: torch.from_numpy(each) for name, each in inputs.items()}
        return model(**tensors).last_hidden_state.numpy()

    return _embedder(run)


def _on_onnxruntime(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return _embedder(lambda inputs: session.run(None, inputs)[0])


def _on_openvino(path):
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return _embedder(lambda inputs: model(inputs)[0])


def torch_fp32():
    return _on_torch(quantized=False)


def torch_int8():
    return _on_torch(quantized=True)


def ort_fp32():
    return _on_onnxruntime("fp32.onnx")


def ort_int8():
    return _on_onnxruntime("int8.onnx")


def openvino_fp32():
    return _on_openvino("fp32.onnx")


def openvino_int8():
    return _on_openvino("int8.onnx")
