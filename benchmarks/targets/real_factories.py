"""The factories that real_models.py copies into its repository. Each imports its own library."""

import time
from pathlib import Path

SLOWDOWN = Path(__file__).with_name("slowdown.txt")  # the one file in which the branches differ


def make(model, threads, slow):
    call = globals()[model](threads)
    extra = float(SLOWDOWN.read_text()) if slow else 0

    def slowed():
        start = time.thread_time()  # so that the extra is work, as a real regression's is
        result = call()
        end = start + (time.thread_time() - start) * (1 + extra)
        while time.thread_time() < end:
            pass
        return result

    return slowed


def download():
    from huggingface_hub import snapshot_download

    snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns="onnx/model.onnx")
    for name in (
        "sentence-transformers/all-MiniLM-L6-v2",
        "microsoft/resnet-50",
        "distilbert/distilgpt2",
    ):
        snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])


def minilm_ort(threads):
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_files_only=True)
    session = onnxruntime.InferenceSession(path, options)
    ids = np.arange(1000, 1064, dtype="int64")[None]
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return lambda: session.run(None, feed)


def minilm_torch(threads):
    import torch

    ids = torch.arange(1000, 1032)[None]
    return _on_torch("sentence-transformers/all-MiniLM-L6-v2", threads, input_ids=ids)


def resnet50(threads):
    import torch

    image = torch.rand(1, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    return _on_torch("microsoft/resnet-50", threads, pixel_values=image)


def distilgpt2(threads):
    import torch

    ids = torch.arange(1000, 1032)[None]
    return _on_torch("distilbert/distilgpt2", threads, input_ids=ids, use_cache=False)


def conv3d(threads):
    """No real model, but its speed depends on the layout of memory more than theirs do."""
    import torch

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    layer, video = torch.nn.Conv3d(32, 32, 3, padding=1), torch.rand(1, 32, 8, 26, 38)
    return torch.inference_mode()(lambda: layer(video))


def _on_torch(name, threads, **inputs):
    import torch
    from transformers import AutoModel

    torch.set_num_threads(threads)
    module = AutoModel.from_pretrained(name, local_files_only=True).eval()

    def call():
        with torch.inference_mode():
            return module(**inputs).last_hidden_state

    return call


MODELS = ("minilm_ort", "minilm_torch", "resnet50", "distilgpt2")
