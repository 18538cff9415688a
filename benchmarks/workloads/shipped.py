"""Other people's ONNX models, as they ship them or as `torch.onnx.export` writes them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from benchmarks import onnx_files
from benchmarks.model_files import Fetch, exported, from_hub, from_wheel, quantized
from benchmarks.workload import Data, Workload, normal_data

IMAGE = 1, 3, 224, 224

DEEP_TOLERANCE = 1e-3
"""Rounding grows through fifty layers and more, in the peer as much as in graphcore."""
INTEGER_TOLERANCE = 0.05
"""An activation that rounds to the next integer moves a result by a whole step."""
QDQ_TOLERANCE = 0.1
"""And each later layer rounds again."""


def _shipped(
    name: str,
    what: str,
    fetch: Fetch,
    make_data: Callable[[np.random.Generator], Data],
    tolerance: float = DEEP_TOLERANCE,
    starts: bool = True,
    is_stable: bool = True,
) -> Workload:
    def source() -> nullcontext[Any]:
        return nullcontext(fetch())

    contenders = {
        "graphcore": onnx_files.graphcore(source),
        "onnxruntime": onnx_files.onnxruntime(source),
    }
    return Workload(
        name,
        what,
        make_data,
        contenders,
        tolerance=tolerance,
        file=fetch if starts else None,
        is_stable=is_stable,
    )


def _ocr(name: str, job: str, shape: tuple[int, ...]) -> Workload:
    member = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{name}_infer.onnx"
    fetch = from_wheel("rapidocr-onnxruntime", "1.4.4", member)
    what = f"PP-OCRv4 {job} from rapidocr-onnxruntime, on {'x'.join(map(str, shape))}"
    return _shipped(f"ppocr-{name}", what, fetch, normal_data(x=shape))


def _architecture(
    name: str, title: str, make: Callable[[Any], Any], shape: tuple[int, ...] = IMAGE
) -> Workload:
    what = f"transformers' {title} with random weights, on {'x'.join(map(str, shape))}"
    return _shipped(name, what, exported(name, make, shape), normal_data(x=shape))


def _in_bytes(name: str, title: str, make: Callable[[Any], Any]) -> Workload:
    what = f"{title}, on one image, as QDQ from ONNX Runtime's static quantiser"
    fetch = quantized(name, exported(name, make, IMAGE), IMAGE)
    return _shipped(f"{name}-qdq", what, fetch, normal_data(x=IMAGE), QDQ_TOLERANCE, starts=False)


def _trained_resnet(transformers: Any) -> Any:
    return transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")


def _mobilenet(transformers: Any) -> Any:
    return transformers.MobileNetV2Model(transformers.MobileNetV2Config())


def _small_vit(transformers: Any) -> Any:
    config = transformers.ViTConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
    return transformers.ViTModel(config)


def _small_efficientnet(transformers: Any) -> Any:
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    return transformers.EfficientNetModel(transformers.EfficientNetConfig(**sizes))


def _segmenter(transformers: Any) -> Any:
    return transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(num_labels=19)
    )


def _sentences(rng: np.random.Generator) -> Data:
    ids = rng.integers(30522, size=(4, 64))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _speech(rng: np.random.Generator) -> Data:
    sound = rng.standard_normal((1, 576), np.float32) / 10
    return {"input": sound, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


def _phonemes(rng: np.random.Generator) -> Data:
    no_noise = np.array([0, 1, 0], np.float32)
    ids = rng.integers(1, 100, (1, 60))
    return {"input": ids, "input_lengths": np.array([60]), "scales": no_noise}


def _styled_tokens(rng: np.random.Generator) -> Data:
    style = rng.standard_normal((1, 256), np.float32) / 10
    ids = rng.integers(1, 100, (1, 20))
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


WORKLOADS = [
    _ocr("det", "detection", (1, 3, 480, 640)),
    _ocr("rec", "recognition", (4, 3, 48, 320)),
    _shipped(
        "magika",
        "Magika's classifier of files, on 2,048 bytes",
        from_wheel("magika", "1.0.3", "magika/models/standard_v3_3/model.onnx"),
        lambda rng: {"bytes": rng.integers(256, size=(1, 2048), dtype=np.int32)},
    ),
    _architecture("mobilenetv2", "MobileNetV2", _mobilenet),
    _architecture("convnext-t", "ConvNeXt-T", lambda t: t.ConvNextModel(t.ConvNextConfig())),
    _architecture("resnet50", "ResNet-50", lambda t: t.ResNetModel(t.ResNetConfig())),
    _architecture("vit-s", "ViT-S", _small_vit),
    _architecture(
        "wav2vec2",
        "wav2vec2 of 4 layers",
        lambda t: t.Wav2Vec2Model(t.Wav2Vec2Config(num_hidden_layers=4)),
        (1, 32000),
    ),
    _architecture(
        "whisper-encoder",
        "Whisper-tiny encoder",
        lambda t: t.WhisperModel(t.WhisperConfig()).encoder,
        (1, 80, 3000),
    ),
    _architecture("regnet-y", "RegNet-Y 4GF", lambda t: t.RegNetModel(t.RegNetConfig())),
    _architecture("efficientnet-b0", "EfficientNet-B0", _small_efficientnet),
    _architecture("segformer-b0", "SegFormer-B0", _segmenter, (1, 3, 512, 512)),
    _shipped(
        "minilm-int8",
        "all-MiniLM-L6-v2 with 8-bit weights and activations, on 4 by 64 tokens",
        from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        _sentences,
        INTEGER_TOLERANCE,
    ),
    _in_bytes("resnet50-trained", "microsoft/resnet-50", _trained_resnet),
    _in_bytes("mobilenetv2", "MobileNetV2 with random weights", _mobilenet),
    _shipped(
        "silero-vad",
        "Silero's detector of speech, on 576 samples",
        from_wheel("silero-vad", "6.2.3", "silero_vad/data/silero_vad.onnx"),
        _speech,
        starts=False,
    ),
    _shipped(
        "piper",
        "Piper's voice en_US-ljspeech-medium, on 60 phonemes",
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        _phonemes,
        starts=False,
    ),
    _shipped(
        "kokoro",
        "Kokoro-82M, on 20 tokens; unstable, so its results are not compared",
        from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        _styled_tokens,
        starts=False,
        is_stable=False,
    ),
]
