"""A text search as people write one. explain_python.py slows its functions, at `# more`."""

import re
import unicodedata

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
QUERY = "<p>Which   trains leave for the coast on Sunday morning, and is the café open?</p> " * 3


def strip_markup(text):
    # more
    return re.sub(r"<[^>]+>", " ", text)


def normalize(text):
    # more
    letters = unicodedata.normalize("NFKD", text)
    return " ".join("".join(c for c in letters if not unicodedata.combining(c)).lower().split())


def tokenize(tokenizer, text):
    # more
    return np.array([tokenizer.encode(text).ids])


def embed(session, ids):
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return session.run(None, inputs)[0]


def pool(states):
    # more
    mean = states.mean(axis=1)[0]
    return mean / np.linalg.norm(mean)


def rank(documents, vector):
    # more
    return np.argsort(documents @ vector)[-5:]


def make():
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    documents = np.random.default_rng(0).random((5000, 384), dtype="float32")

    def search():
        ids = tokenize(tokenizer, normalize(strip_markup(QUERY)))
        return rank(documents, pool(embed(session, ids)))

    return search
