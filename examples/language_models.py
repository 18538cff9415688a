"""The Llama family and GPT-2, built from a checkpoint's config, with its weights' names."""

import re
from pathlib import Path
from typing import Any

import safetensors

import graphcore as gx
from examples import hub
from graphcore import nn

FILES = "config.json", "generation_config.json", "tokenizer*.json", "chat_template.jinja"
BUFFERS = ".inv_freq", ".attn.bias", ".attn.masked_bias"
"""Older checkpoints hold these rotary frequencies and causal masks, which are no weights."""
ACTIVATIONS = {
    "gelu": nn.GELU(),
    "gelu_new": nn.GELU("tanh"),
    "gelu_pytorch_tanh": nn.GELU("tanh"),
    "relu": nn.ReLU(),
    "silu": nn.SiLU(),
}


class Config(dict[str, Any]):
    """A model's `config.json`. A setting of null counts as absent."""

    def __init__(self, folder: Path) -> None:
        settings = hub.read_json(folder / "config.json")
        super().__init__({name: value for name, value in settings.items() if value is not None})

    def __missing__(self, name: str) -> Any:
        raise hub.ModelError(f"the model's config.json has no {name!r}")

    def size(self, name: str, default: int | None = None) -> int:
        value = self.get(name, default) if default else self[name]
        if type(value) is not int or value < 1:
            raise hub.ModelError(f"the model's {name} must be a number from 1 up, not {value!r}")
        return value

    def choice(self, name: str, choices: dict[Any, Any], default: Any = None) -> Any:
        value = self[name] if default is None else self.get(name, default)
        if value not in list(choices):
            known = ", ".join(map(str, choices))
            raise hub.ModelError(f"the model's {name} is {value!r}, but this runs only: {known}")
        return choices[value]


class LlamaBlock(nn.Module):
    def __init__(self, g: gx.Graph, config: Config, dtype: str) -> None:
        width, inner = config.size("hidden_size"), config.size("intermediate_size")
        heads, eps = config.size("num_attention_heads"), config.get("rms_norm_eps", 1e-6)
        size, kind = config.size("head_dim", width // heads), config["model_type"]
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if not isinstance(rope, dict):
            raise hub.ModelError(f"the model's rope_scaling must be an object, not {rope!r}")
        base = rope.get("rope_theta", config.get("rope_theta", 10000))
        scaling = rope if rope.keys() - {"rope_theta"} else None
        bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)

        self.input_layernorm = nn.RMSNorm(g, width, eps, dtype=dtype)
        self.self_attn = nn.GroupedQueryAttention(
            g,
            width,
            heads,
            config.size("num_key_value_heads", heads),
            head_dim=size,
            bias=bias or kind == "qwen2",
            out_bias=bias,
            rotary=nn.RotaryEmbedding(size, base, scaling=scaling),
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

    def forward(self, x: gx.Tensor, past: gx.Dim, context: int) -> Any:
        cache = self.self_attn.new_cache(context, dtype=x.dtype)
        x = x + self.self_attn(self.input_layernorm(x), cache, past)
        h = self.post_attention_layernorm(x)
        gate, up, down = self.mlp.values()
        return x + down(self.activation(gate(h)) * up(h))


class Llama(nn.Module):
    def __init__(self, g: gx.Graph, config: Config, dtype: str) -> None:
        tokens, width = config.size("vocab_size"), config.size("hidden_size")
        self.context = config.size("max_position_embeddings")
        if config.get("use_sliding_window", config["model_type"] == "mistral"):
            # Within its first window, sliding attention is the usual kind.
            self.context = min(self.context, config.size("sliding_window", self.context))
        self.embed_tokens = nn.Embedding(g, tokens, width, dtype=dtype)
        self.layers = [
            LlamaBlock(g, config, dtype) for _ in range(config.size("num_hidden_layers"))
        ]
        self.norm = nn.RMSNorm(g, width, config.get("rms_norm_eps", 1e-6), dtype=dtype)
        self.lm_head = nn.Linear(g, width, tokens, bias=False, dtype=dtype)
        if config.get("tie_word_embeddings", False):
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, ids: gx.Tensor, past: gx.Dim) -> Any:
        """The last hidden state of each of `ids`, which follow `past` earlier tokens."""
        x = self.embed_tokens(ids).astype("float32")  # So each layer widens its weights.
        for layer in self.layers:
            x = layer(x, past, self.context)
        return self.norm(x)

    def load(self, folder: Path) -> None:
        def rename(name: str) -> str | None:
            return None if name.endswith(BUFFERS) else name.removeprefix("model.")

        gx.load_weights(self, folder, rename=rename, cast=True)


class GPT2Block(nn.Module):
    def __init__(self, g: gx.Graph, config: Config, dtype: str) -> None:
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

    def forward(self, x: gx.Tensor, past: gx.Dim, context: int) -> Any:
        length, width = x.shape
        projected = self.attn["c_attn"](self.ln_1(x)).reshape(1, length, 3, self.heads, -1)
        q, k, v = (projected[:, :, part].swapaxes(1, 2) for part in range(3))
        k, v = nn.KVCache(x.graph, 1, self.heads, context, q.shape[-1])(k, v, past)
        mixed = nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(length, width)
        x = x + self.attn["c_proj"](mixed)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, g: gx.Graph, config: Config, dtype: str) -> None:
        config.choice("scale_attn_weights", {True: None}, True)
        config.choice("scale_attn_by_inverse_layer_idx", {False: None}, False)
        tokens, width = config.size("vocab_size"), config.size("n_embd")
        self.context = config.size("n_positions")
        self.wte = nn.Embedding(g, tokens, width, dtype=dtype)
        self.wpe = nn.Embedding(g, self.context, width, dtype=dtype)
        self.h = [GPT2Block(g, config, dtype) for _ in range(config.size("n_layer"))]
        self.ln_f = nn.LayerNorm(g, width, config.get("layer_norm_epsilon", 1e-5), dtype=dtype)
        self.lm_head = nn.Linear(g, width, tokens, bias=False, dtype=dtype)
        if config.get("tie_word_embeddings", True):
            self.lm_head.weight = self.wte.weight

    def forward(self, ids: gx.Tensor, past: gx.Dim) -> Any:
        x = self.wte(ids).astype("float32") + self.wpe.weight[past : past + ids.shape[0]]
        for block in self.h:
            x = block(x, past, self.context)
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
) -> tuple[gx.Tensor, int]:
    """The logits after the last of the input `ids`, or after `every` one, and the context's length.

    The dim `past` counts the tokens before `ids`, whose keys and values the graph holds. `backend`
    rounds 8-bit weights.
    """
    g, config = gx.Graph(), Config(folder)
    architecture = config.choice("model_type", ARCHITECTURES)
    dtype = stored_dtype(folder) if weights in ("stored", "int8") else weights
    model = architecture(g, config, dtype)
    model.context = min(model.context, context or model.context)
    model.load(folder)
    hidden = model(g.input("ids", ("length",), "int64"), g.dim("past"))
    logits = model.lm_head(hidden if every else hidden[-1])
    return gx.quantize_weights(logits, backend) if weights == "int8" else logits, model.context
