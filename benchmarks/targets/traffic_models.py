"""MiniLM on onnxruntime behind a service's code, with the faults that traffic.py switches on."""

import itertools
import os
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

IS_FAULTY = "FAULTY" in os.environ
TEXT = "Where is my order?"


def encoder(path="fp32.onnx"):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, tokenizer = onnxruntime.InferenceSession(path, options), Tokenizer.from_file("t.json")
    tokenizer.no_padding()

    def embed(text=TEXT):
        ids = np.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return session.run(None, feed)[0].mean(axis=1)

    return embed


def lock():
    embed, one_at_a_time = encoder(), threading.Lock()

    def locked():
        with one_at_a_time:
            return embed()

    return locked if IS_FAULTY else embed


def on_a_change(embed, key):
    """The fault does the work again whenever the key is not the latest."""
    latest = []

    def call(text):
        if IS_FAULTY and latest != [key(text)]:
            latest[:] = [key(text)]
            embed(text)
        return embed(text)

    return call


def cache():
    call = on_a_change(encoder(), str)
    return lambda text=TEXT: call(text)


def shape():
    call = on_a_change(encoder(), len)
    return lambda words=8: call("word " * words)


def wrong():
    embed = encoder()
    return lambda text=TEXT: embed(text[:8] if IS_FAULTY and "salad" in text else text)


def stall():
    embed, count = encoder(), itertools.count(1)

    def call():
        if next(count) % 70 == 0 and IS_FAULTY:
            time.sleep(0.05)
        return embed()

    return call


def int8(noise=False):
    embed = encoder("int8.onnx" if IS_FAULTY else "fp32.onnx")

    def call(text):
        row = embed(text)
        if noise and IS_FAULTY and "heron" in text:
            row = np.random.default_rng(0).normal(0, row.std(), row.shape).astype(row.dtype)
        return row

    return call


def checksum():
    return lambda text: zlib.crc32(text.encode() * 200)


def _one_at_a_time(seconds):
    """Serve calls in order. With a lock, the tail would depend on which caller grabs it first."""
    server = ThreadPoolExecutor(1)
    return lambda: server.submit(time.sleep, next(seconds)).result()


def stalling():
    return _one_at_a_time(itertools.cycle([0.001] * 199 + [0.4]))


def nearly_full():
    """A sleep overshoots by about 0.15 ms, so 160 calls a second take 95% of the time."""
    return _one_at_a_time(itertools.repeat(0.0058))


def steady_service():
    return lambda: time.sleep(0.004 * (1.08 if IS_FAULTY else 1))


def int8_service():
    embed = encoder("int8.onnx")

    def slower():
        start = time.perf_counter()
        embedding = embed()
        time_to_add = 0.08 * (time.perf_counter() - start)
        end = time.perf_counter() + time_to_add
        while time.perf_counter() < end:
            pass
        return embedding

    return slower if IS_FAULTY else embed
