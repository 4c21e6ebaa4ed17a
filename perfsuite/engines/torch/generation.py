"""transformers' own `generate`, in its releases from 4.37 on."""

import threading
from functools import partial
from typing import Any

from perfsuite.engines.torch.options import TorchOptions
from perfsuite.sdk import (
    Call,
    CaseError,
    GenerationComponent,
    LoadedComponent,
    Tensors,
    import_library,
    tokens_arrived,
)
from perfsuite.sdk.components import LIKELIEST, token_key

# Over the model's own generation config: one greedy answer, which only its length ends.
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "return_dict_in_generate": False,
}
_ONLY_FOR_OTHER_SEARCHES = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "penalty_alpha", "length_penalty"),
    *("early_stopping", "num_beam_groups", "diversity_penalty"),
    *("stop_strings", "max_time", "forced_eos_token_id"),
)


class _FirstToken:
    """A logits processor. A streamer would hear of the token a step late on a GPU."""

    def __init__(self, start_decoding: Call) -> None:
        self._start_decoding, self._has_come = start_decoding, False

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if not self._has_come:
            self._has_come = True
            tokens_arrived()
            self._start_decoding()
        return scores


class LoadedGenerator(LoadedComponent):
    def __init__(self, component: GenerationComponent, options: TorchOptions) -> None:
        import torch

        self.module = _load(component, options).to(options.device)
        self.device, self.precision = options.device, options.dtype or "float32"
        self._has_encoder = component.is_encoder_decoder
        _make_greedy(self.module.generation_config)
        self._prefill = self._decode = self.module.forward
        if options.compile:
            self.module.generation_config.cache_implementation = "static"
            self.module.generation_config.disable_compile = True  # it would compile once more
            self._decode = torch.compile(
                self.module.forward, mode=options.compile_mode, fullgraph=options.fullgraph
            )
            # Prefill allocates the cache. Within a CUDA graph, the next graph would reuse that
            # memory, so transformers too leaves prefill eager.
            if not options.replays_graphs:
                self._prefill = self._decode

    def _use(self, forward: Any) -> None:
        vars(self.module)["forward"] = forward

    def bind(self, inputs: Tensors) -> Call:
        from transformers import LogitsProcessorList

        arguments, count = self._arguments(inputs), inputs["new_tokens"]
        given = arguments.get(
            "decoder_input_ids", None if self._has_encoder else arguments["input_ids"]
        )
        start = 1 if given is None else given.shape[1]
        start_decoding = partial(self._use, self._decode)

        def generate() -> Any:
            self._use(self._prefill)
            tokens = self.module.generate(
                **arguments,
                min_new_tokens=count,
                max_new_tokens=count,
                logits_processor=LogitsProcessorList([_FirstToken(start_decoding)]),
            )[:, start:]
            if tokens.shape[1] != count:
                raise CaseError(f"generate gave {tokens.shape[1]} tokens, not {count}")
            tokens_arrived(count - 1)
            return tokens

        return partial(self._with_likeliest, generate) if inputs["is_checked"] else generate

    def named(self, result: Any) -> Any:
        return result if isinstance(result, dict) else {"tokens": result.tolist()}

    def _with_likeliest(self, generate: Call) -> dict[str, Any]:
        """Read the logits as the model gives them, which is what servers tell too."""
        steps: list[list[dict[str, float]]] = []
        caller = threading.get_ident()

        def keep(module: Any, arguments: Any, output: Any) -> None:
            if threading.get_ident() == caller:  # Under load, other calls run meanwhile.
                logs = output.logits[:, -1].float().log_softmax(-1)
                best = logs.topk(min(LIKELIEST, logs.shape[-1]))
                rows = zip(best.indices.tolist(), best.values.tolist(), strict=True)
                steps.append([dict(zip(map(token_key, a), b, strict=True)) for a, b in rows])

        with self.module.register_forward_hook(keep):
            tokens = generate()
        # A long prompt may be read in several passes.
        by_row = zip(*steps[-tokens.shape[1] :], strict=True)
        return {"tokens": tokens.tolist(), "likeliest": list(map(list, by_row))}

    def _arguments(self, inputs: Tensors) -> dict[str, Any]:
        import torch

        prompts, begun = (
            torch.tensor(inputs[name], dtype=torch.int64, device=self.device)
            for name in ("prompts", "begun")
        )
        ids = prompts if self._has_encoder else torch.cat([prompts, begun], dim=1)
        arguments = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if self._has_encoder and begun.numel():
            config = self.module.generation_config
            first = config.decoder_start_token_id
            opening = torch.full_like(begun[:, :1], config.bos_token_id if first is None else first)
            arguments["decoder_input_ids"] = torch.cat([opening, begun], dim=1)
        return arguments


def _load(component: GenerationComponent, options: TorchOptions) -> Any:
    import torch

    transformers = import_library("transformers", extra="transformers", error=CaseError)
    transformers.logging.disable_progress_bar()
    kind = "Seq2SeqLM" if component.is_encoder_decoder else "CausalLM"
    is_old = int(transformers.__version__.partition(".")[0]) < 5
    chosen = {"torch_dtype" if is_old else "dtype": getattr(torch, options.dtype or "float32")}
    if options.attention != "sdpa":  # which is the default of every model that has it
        chosen["attn_implementation"] = options.attention
    try:
        module, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
            str(component.folder), trust_remote_code=False, output_loading_info=True, **chosen
        )
    except (ImportError, ValueError) as error:
        why = str(error).strip().partition("\n")[0]
        raise CaseError(
            f"transformers cannot generate with {component.name_or_path}: {why}"
        ) from error
    if missing := sorted(report["missing_keys"]):  # it would draw them at random
        raise CaseError(
            f"{component.name_or_path} is not a whole language model: it lacks {missing[0]}"
        )
    return module.eval()


def _make_greedy(config: Any) -> None:
    defaults = type(config)()
    unset = {
        key: getattr(defaults, key) for key in _ONLY_FOR_OTHER_SEARCHES if hasattr(defaults, key)
    }
    for key, value in (unset | _GREEDY).items():
        setattr(config, key, value)
    if config.pad_token_id is None:  # or every call would warn
        ends = config.eos_token_id
        config.pad_token_id = ends[0] if isinstance(ends, list) else ends
