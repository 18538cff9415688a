"""The Llama family and GPT-2, built from a checkpoint's config, with its weights' names."""

import re
from pathlib import Path
from typing import Any

import safetensors

import graphcore as gx
from examples import hub
from examples.settings import Settings
from graphcore import nn

FILES = "config.json", "generation_config.json", "tokenizer*.json", "chat_template.jinja"
BUFFERS = ".inv_freq", ".attn.bias", ".attn.masked_bias"
"""Older checkpoints hold these rotary frequencies and causal masks, which are no weights."""
BITS = {"int8": 8, "int4": 4}
ACTIVATIONS = {
    "gelu": nn.GELU(),
    "gelu_new": nn.GELU("tanh"),
    "gelu_pytorch_tanh": nn.GELU("tanh"),
    "relu": nn.ReLU(),
    "silu": nn.SiLU(),
}
ONLY = {
    "is_causal": True,
    "partial_rotary_factor": 1,
    "per_layer_config": None,
    "quantization_config": None,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
}
"""The settings that are not built here, and the value of each that changes nothing."""
DEFAULTS = {
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"num_key_value_heads": 32, "sliding_window": 4096},
    "qwen3": {"num_key_value_heads": 32, "sliding_window": 4096, "head_dim": 128},
}
"""What a family takes for a setting that its config leaves out, but not for one of null."""
GPT2_NAMES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
"""GPT-2 takes the other families' names too, and they win."""


def read_config(folder: Path) -> Settings:
    """A model's `config.json`, as transformers understands it."""
    given = hub.read_json(folder / "config.json")
    config = Settings("config.json", DEFAULTS.get(str(given.get("model_type")), {}) | given)
    if config.choice("model_type", ARCHITECTURES) is GPT2:
        config.update({own: config[name] for name, own in GPT2_NAMES.items() if name in config})
    config.require(ONLY)
    return config


def context_of(config: Settings, positions: str) -> int:
    """The most tokens to hold. Within its first window, sliding attention is the usual kind."""
    windows = ["sliding_window", "attention_chunk_size"]
    if config["model_type"] in ("qwen2", "qwen3"):
        slides = config.size("max_window_layers", 28, least=0) < config.size("num_hidden_layers")
        if "layer_types" in config:
            slides = any(kind != "full_attention" for kind in config["layer_types"])
        windows = windows[:1] if slides and config.get("use_sliding_window") else []
    return min(config.size(name) for name in [positions, *filter(config.get, windows)])


def rotary_of(config: Settings, size: int) -> nn.RotaryEmbedding:
    name = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope, trained = Settings(name, config.get(name, {})), "original_max_position_embeddings"
    rope.require(ONLY)
    base = rope.pop("rope_theta", config.get("rope_theta", 10000))
    if rope:
        rope[trained] = config.get(trained, rope.get(trained, config["max_position_embeddings"]))
    return nn.RotaryEmbedding(size, base, scaling=rope or None)


class LlamaBlock(nn.Module):
    def __init__(self, g: gx.Graph, config: Settings, dtype: str) -> None:
        width, inner = config.size("hidden_size"), config.size("intermediate_size")
        heads, eps = config.size("num_attention_heads"), config.get("rms_norm_eps", 1e-6)
        size, kind = config.size("head_dim", width // heads), config["model_type"]
        bias = kind in ("llama", "qwen3") and config.get("attention_bias", False)
        mlp_bias = kind == "llama" and config.get("mlp_bias", False)

        self.input_layernorm = nn.RMSNorm(g, width, eps, dtype=dtype)
        self.self_attn = nn.GroupedQueryAttention(
            g,
            width,
            heads,
            config.size("num_key_value_heads", heads),
            head_dim=size,
            bias=bias or kind == "qwen2",
            out_bias=bias,
            rotary=rotary_of(config, size),
            qk_norm_eps=eps if kind == "qwen3" else None,
            dtype=dtype,
        )
        self.post_attention_layernorm = nn.RMSNorm(g, width, eps, dtype=dtype)
        self.activation = config.choice("hidden_act", ACTIVATIONS, "silu")
        self.mlp = {
            "gate_proj": nn.Linear(g, width, inner, mlp_bias, dtype),
            "up_proj": nn.Linear(g, width, inner, mlp_bias, dtype),
            "down_proj": nn.Linear(g, inner, width, mlp_bias, dtype),
        }

    def forward(self, x: gx.Tensor, past: gx.Dim, context: int, cache_dtype: str) -> Any:
        cache = self.self_attn.new_cache(context, dtype=cache_dtype)
        x = x + self.self_attn(self.input_layernorm(x), cache, past)
        h = self.post_attention_layernorm(x)
        gate, up, down = self.mlp.values()
        return x + down(self.activation(gate(h)) * up(h))


class Llama(nn.Module):
    def __init__(self, g: gx.Graph, config: Settings, dtype: str) -> None:
        tokens, width = config.size("vocab_size"), config.size("hidden_size")
        self.context = context_of(config, "max_position_embeddings")
        self.embed_tokens = nn.Embedding(g, tokens, width, dtype=dtype)
        self.layers = [
            LlamaBlock(g, config, dtype) for _ in range(config.size("num_hidden_layers"))
        ]
        self.norm = nn.RMSNorm(g, width, config.get("rms_norm_eps", 1e-6), dtype=dtype)
        self.lm_head = nn.Linear(g, width, tokens, bias=False, dtype=dtype)
        if config.get("tie_word_embeddings", False):
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, ids: gx.Tensor, past: gx.Dim, cache_dtype: str = "float32") -> Any:
        """The last hidden state of each of `ids`, which follow `past` earlier tokens."""
        x = self.embed_tokens(ids).astype("float32")  # So each layer widens its weights.
        for layer in self.layers:
            x = layer(x, past, self.context, cache_dtype)
        return self.norm(x)

    def load(self, folder: Path) -> None:
        def rename(name: str) -> str | None:
            return None if name.endswith(BUFFERS) else name.removeprefix("model.")

        gx.load_weights(self, folder, rename=rename, cast=True)


class GPT2Block(nn.Module):
    def __init__(self, g: gx.Graph, config: Settings, dtype: str) -> None:
        width, eps = config.size("n_embd"), config.get("layer_norm_epsilon", 1e-5)
        self.heads, inner = config.size("n_head"), config.size("n_inner", 4 * width)
        if width % self.heads:
            raise hub.ModelError(f"the model's n_head, {self.heads}, must divide n_embd, {width}")
        self.ln_1, self.ln_2 = (nn.LayerNorm(g, width, eps, dtype=dtype) for _ in range(2))
        self.attn = {
            "c_attn": nn.Linear(g, width, 3 * width, dtype=dtype),
            "c_proj": nn.Linear(g, width, width, dtype=dtype),
        }
        self.mlp = nn.Sequential(
            {
                "c_fc": nn.Linear(g, width, inner, dtype=dtype),
                "act": config.choice("activation_function", ACTIVATIONS, "gelu_new"),
                "c_proj": nn.Linear(g, inner, width, dtype=dtype),
            }
        )

    def forward(self, x: gx.Tensor, past: gx.Dim, context: int, cache_dtype: str) -> Any:
        length, width = x.shape
        projected = self.attn["c_attn"](self.ln_1(x)).reshape(1, length, 3, self.heads, -1)
        q, k, v = (projected[:, :, part].swapaxes(1, 2) for part in range(3))
        k, v = nn.KVCache(x.graph, 1, self.heads, context, q.shape[-1], cache_dtype)(k, v, past)
        mixed = nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(length, width)
        x = x + self.attn["c_proj"](mixed)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, g: gx.Graph, config: Settings, dtype: str) -> None:
        tokens, width = config.size("vocab_size"), config.size("n_embd")
        self.context = context_of(config, "n_positions")
        self.wte = nn.Embedding(g, tokens, width, dtype=dtype)
        self.wpe = nn.Embedding(g, config.size("n_positions"), width, dtype=dtype)
        self.h = [GPT2Block(g, config, dtype) for _ in range(config.size("n_layer"))]
        self.ln_f = nn.LayerNorm(g, width, config.get("layer_norm_epsilon", 1e-5), dtype=dtype)
        self.lm_head = nn.Linear(g, width, tokens, bias=False, dtype=dtype)
        if config.get("tie_word_embeddings", True):
            self.lm_head.weight = self.wte.weight

    def forward(self, ids: gx.Tensor, past: gx.Dim, cache_dtype: str = "float32") -> Any:
        x = self.wte(ids).astype("float32") + self.wpe.weight[past : past + ids.shape[0]]
        for block in self.h:
            x = block(x, past, self.context, cache_dtype)
        return self.ln_f(x)

    def load(self, folder: Path) -> None:
        def rename(name: str) -> str | None:
            return None if name.endswith(BUFFERS) else name.removeprefix("transformer.")

        turned = [name for name in gx.state_dict(self) if re.search(r"\.c_\w+\.weight", name)]
        gx.load_weights(self, folder, rename=rename, transpose=turned, cast=True)


ARCHITECTURES = {"gpt2": GPT2, "llama": Llama, "mistral": Llama, "qwen2": Llama, "qwen3": Llama}


def stored_dtype(folder: Path) -> str:
    """The narrowest dtype that holds the checkpoint's weights exactly. Its config may be wrong."""
    found = set()
    for path in folder.glob("*.safetensors"):
        try:
            file: Any = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError:
            continue  # Loading it will say what is wrong.
        names = (name for name in file.offset_keys() if not name.endswith(BUFFERS))
        found |= {file.get_slice(name).get_dtype() for name in names}
    return "bfloat16" if found == {"BF16"} else "float16" if found == {"F16"} else "float32"


def logits_of(
    folder: Path,
    weights: str = "stored",
    context: int | None = None,
    every: bool = False,
    backend: str | None = None,
    *,
    activations: str | None = None,
    cache: str = "float32",
) -> tuple[gx.Tensor, int]:
    """The logits after the last of the input `ids`, or after `every` one, and the context's length.

    The dim `past` counts the tokens before `ids`, whose keys and values the graph holds. `backend`
    rounds the weights to "int8" or "int4", and only those can round their `activations` too.
    """
    g, config = gx.Graph(), read_config(folder)
    architecture = ARCHITECTURES[config["model_type"]]
    if activations and weights not in BITS:
        raise hub.ModelError(f"{activations} activations need int8 or int4 weights, not {weights}")
    dtype = stored_dtype(folder) if weights == "stored" or weights in BITS else weights
    model: Any = architecture(g, config, dtype)
    model.context = min(model.context, context or model.context)
    model.load(folder)
    hidden = model(g.input("ids", ("length",), "int64"), g.dim("past"), cache)
    logits = model.lm_head(hidden if every else hidden[-1])
    if weights in BITS:
        logits = gx.quantize_weights(logits, backend, bits=BITS[weights], activations=activations)
    return logits, model.context
