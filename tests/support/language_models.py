"""Tiny language models with seeded weights, whose answers depend on the prompt."""

import shutil
from pathlib import Path

import pytest

import perfsuite

PASSAGES = Path(perfsuite.__file__).parent / "workloads/generation/passages.txt"
# Its cache of keys and values is float16 by default, which random weights are too touchy for.
LLAMA_SERVER = "llama-server --host 127.0.0.1 --port {port} -t 1 -ctk f32 -ctv f32 -fa off -m"
needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")


def save_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=320, special_tokens=["<pad>", "</s>"], initial_alphabet=list("0123456789Ċ")
    )
    tokenizer.train_from_iterator(PASSAGES.read_text().splitlines(), trainer)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    wrapped.save_pretrained(folder)


def save_llama(folder, seed=0, **generation):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=320,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        bos_token_id=0,
        eos_token_id=1,
        initializer_range=0.2,
    )
    return _save(LlamaForCausalLM, config, folder, seed, generation)


def save_t5(folder):
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(vocab_size=320, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=2)
    config.decoder_start_token_id = 0
    return _save(T5ForConditionalGeneration, config, folder, 0, {"no_repeat_ngram_size": 1})


def _save(kind, config, folder, seed, generation):
    import torch

    torch.manual_seed(seed)
    with torch.inference_mode(False):
        model = kind(config)
    for key, value in generation.items():
        setattr(model.generation_config, key, value)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder
