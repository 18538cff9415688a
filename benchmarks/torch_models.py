"""Small PyTorch models of well-known architectures, with random weights, and their inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional

WORDS = 4000


class Example(NamedTuple):
    model: Any
    inputs: dict[str, Any]


def first_result(output: Any) -> Any:
    """Returns a model's logits or hidden states."""
    return output if isinstance(output, torch.Tensor) else output[0]


def _ids(*shape: int) -> Any:
    return torch.randint(WORDS, shape)


def _images(batch: int, size: int) -> Any:
    return torch.randn(batch, 3, size, size)


def _encoder_decoder(width: int) -> dict[str, int]:
    own = {"layers": 2, "attention_heads": 4, "ffn_dim": 4 * width}
    sides = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in own.items()}
    return {"d_model": width, **sides}


_ENCODER = {
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
}


def _bert() -> Example:
    model = transformers.BertModel(transformers.BertConfig(vocab_size=WORDS, **_ENCODER))
    mask = (torch.arange(128) < torch.tensor([[128], [100], [64], [120]])).long()
    return Example(model, {"input_ids": _ids(4, 128), "attention_mask": mask})


def _t5() -> Example:
    config = transformers.T5Config(
        vocab_size=WORDS, d_model=256, d_ff=1024, num_layers=2, num_heads=4
    )
    inputs = {"input_ids": _ids(4, 128), "decoder_input_ids": _ids(4, 32), "use_cache": False}
    return Example(transformers.T5ForConditionalGeneration(config), inputs)


def _llama() -> Example:
    config = transformers.LlamaConfig(vocab_size=WORDS, num_key_value_heads=2, **_ENCODER)
    inputs = {"input_ids": _ids(4, 128), "use_cache": False}
    return Example(transformers.LlamaForCausalLM(config), inputs)


def _vit() -> Example:
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**_ENCODER))
    return Example(model, {"pixel_values": _images(2, 224)})


def _whisper() -> Example:
    tokens = dict.fromkeys(
        ["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0
    )
    config = transformers.WhisperConfig(
        vocab_size=WORDS, max_source_positions=500, **tokens, **_encoder_decoder(256)
    )
    inputs = {"input_features": torch.randn(1, 80, 1000), "decoder_input_ids": _ids(1, 32)}
    return Example(
        transformers.WhisperForConditionalGeneration(config), inputs | {"use_cache": False}
    )


def _detr() -> Example:
    backbone = transformers.ResNetConfig(
        embedding_size=32, hidden_sizes=[64, 128, 256, 512], depths=[1] * 4, out_features=["stage4"]
    )
    config = transformers.DetrConfig(backbone_config=backbone, **_encoder_decoder(128))
    return Example(transformers.DetrForObjectDetection(config), {"pixel_values": _images(2, 256)})


def _mobilenet() -> Example:
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config())
    return Example(model, {"pixel_values": _images(4, 128)})


def _convnext() -> Example:
    config = transformers.ConvNextConfig(hidden_sizes=[48, 96, 192, 384], depths=[1, 1, 3, 1])
    model = transformers.ConvNextForImageClassification(config)
    return Example(model, {"pixel_values": _images(4, 128)})


def _gpt2() -> Example:
    config = transformers.GPT2Config(vocab_size=WORDS, n_embd=256, n_layer=4, n_head=4)
    inputs = {"input_ids": _ids(4, 128), "use_cache": False}
    return Example(transformers.GPT2LMHeadModel(config), inputs)


def _swin() -> Example:
    config = transformers.SwinConfig(image_size=112, embed_dim=48, depths=[2, 2], num_heads=[3, 6])
    return Example(
        transformers.SwinForImageClassification(config), {"pixel_values": _images(4, 112)}
    )


def _resnet() -> Example:
    config = transformers.ResNetConfig(
        layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[1] * 4
    )
    return Example(
        transformers.ResNetForImageClassification(config), {"pixel_values": _images(4, 128)}
    )


class Tagger(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 128)
        self.lstm = nn.LSTM(128, 128, batch_first=True, bidirectional=True)
        self.head = nn.Linear(256, 48)

    def forward(self, words: Any) -> Any:
        return functional.log_softmax(self.head(self.lstm(self.embedding(words))[0]), -1)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self._block, (3, *widths), widths))
        rising = widths[-2::-1]
        self.rise = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in rising)
        self.up = nn.ModuleList(self._block(2 * n, n) for n in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _block(before: int, after: int) -> Any:
        def layer(width: int) -> list[Any]:
            return [nn.Conv2d(width, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]

        return nn.Sequential(*layer(before), *layer(after))

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for block in self.down:
            skips.append(x := block(functional.max_pool2d(x, 2) if skips else x))
        for rise, block, skip in zip(self.rise, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, rise(x)], 1))
        return self.head(x)


MODELS: dict[str, Callable[[], Example]] = {
    "bert": _bert,
    "t5": _t5,
    "llama": _llama,
    "vit": _vit,
    "whisper": _whisper,
    "detr": _detr,
    "mobilenetv2": _mobilenet,
    "convnext": _convnext,
    "tagger": lambda: Example(Tagger(), {"words": _ids(16, 64)}),
    "unet": lambda: Example(UNet(), {"x": _images(4, 96)}),
    "gpt2": _gpt2,
    "swin": _swin,
    "resnet": _resnet,
}


def example(name: str) -> Example:
    """Makes a model, the same each time. Its batch norms have the statistics of its inputs."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    if norms := {x: x.momentum for x in model.modules() if isinstance(x, nn.BatchNorm2d)}:
        for norm in norms:
            norm.momentum = 1.0  # Else activations would fade to subnormals, which are slow.
        with torch.no_grad():
            model.train()(**inputs)
        for norm, momentum in norms.items():
            norm.momentum = momentum
    return Example(model, inputs)
