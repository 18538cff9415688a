"""The sentence encoder all-MiniLM-L6-v2, from its published ONNX file, whose sizes are symbolic."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import contenders, onnx_files
from benchmarks.workload import Call, Data, Workload

LAYERS, WIDTH, HIDDEN, VOCABULARY = 6, 384, 1536, 30522


@contextmanager
def _published() -> Iterator[Path]:
    from huggingface_hub import hf_hub_download

    yield Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _torch(data: Data) -> Call:
    """The checkpoint from which the ONNX file was exported."""
    torch = contenders.import_torch()
    from transformers import BertModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = BertModel.from_pretrained(name, add_pooling_layer=False).to(contenders.device())
    inputs = {name: torch.tensor(array, device=model.device) for name, array in data.items()}
    return contenders.finished(torch.inference_mode()(lambda: model(**inputs).last_hidden_state))


def minilm(batch: int, length: int) -> Workload:
    def make_data(rng: np.random.Generator) -> Data:
        ids = rng.integers(VOCABULARY, size=(batch, length))
        return {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }

    return Workload(
        f"minilm-{batch}x{length}",
        f"all-MiniLM-L6-v2 from ONNX, on a batch of {batch} by {length} tokens",
        make_data,
        {
            "graphcore": onnx_files.graphcore(_published),
            "torch": _torch,
            "onnxruntime": onnx_files.onnxruntime(_published),
        },
        flops=2 * batch * length * LAYERS * WIDTH * (4 * WIDTH + 2 * HIDDEN + 2 * length),
        traffic=4 * LAYERS * WIDTH * (4 * WIDTH + 2 * HIDDEN),
    )


WORKLOADS = [minilm(1, 16), minilm(8, 128), minilm(7, 113)]
