"""Writes a Llama checkpoint as a GGUF file, so that llama.cpp runs the very same weights."""

from __future__ import annotations

import json
import os
from pathlib import Path

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which safetensors needs.
import numpy as np
from platformdirs import user_cache_path
from safetensors import safe_open

from benchmarks.workload import Array

TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
"""llama.cpp's type of each width. The last two have a 16-bit scale for every 32 weights."""


def as_gguf(folder: Path, weights: str) -> Path:
    """The file for a snapshot from Hugging Face, whose folder is named for its revision."""
    path = user_cache_path("graphcore-benchmarks") / f"{folder.name}-{weights}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(folder, draft := path.with_suffix(f".{os.getpid()}"), TYPES[weights])
        draft.replace(path)
    return path


def _write(folder: Path, path: Path, type_name: str) -> None:
    import gguf

    config = json.loads((folder / "config.json").read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(folder / "model.safetensors", "numpy") as file:
        for name in file.offset_keys():
            array = file.get_tensor(name).astype(np.float32)
            if count := heads.get(name.split(".")[-2]):
                array = _interleaved(array, count)
            # llama-quantize keeps a tied embedding wider too.
            own_type = "Q8_0" if type_name == "Q4_0" and "embed" in name else type_name
            kind = gguf.GGMLQuantizationType[own_type if array.ndim == 2 else "F32"]
            own_name = names.get_name(name, try_suffixes=[".weight"])
            writer.add_tensor(own_name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(weight: Array, heads: int) -> Array:
    """llama.cpp turns neighbouring features together; the checkpoint pairs a head's halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
