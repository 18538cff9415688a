"""Whisper's encoder and decoder, with the names of the published weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import graphcore as gx
from graphcore import nn

RATE = 16_000
"""Samples a second."""
WINDOW, HOP = 400, 160
"""The samples in a frame of the spectrogram, and those from one frame to the next."""


def mel_filters(bands: int) -> Any:
    """Triangles of equal area, evenly spaced on Slaney's scale: linear to 1 kHz, then in log."""
    octave = 27 / np.log(6.4)
    mels = np.linspace(0, 15 + octave * np.log(RATE / 2 / 1000), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) / octave))
    hertz, corners = np.fft.rfftfreq(WINDOW, 1 / RATE), (edges[at : at + 3] for at in range(bands))
    return np.array([np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners], "float32")


def log_mel(sound: gx.Tensor, bands: int) -> gx.Tensor:
    """The spectrogram, `(bands, frames)`. The Fourier transform is a convolution by its waves."""
    waves = np.fft.rfft(np.diag(np.hanning(WINDOW + 1)[:-1])).T[:, None]
    padded = gx.pad(sound, WINDOW // 2, mode="reflect")[None, :-1]
    real, imaginary = (
        nn.conv1d(padded, np.float32(w), stride=HOP) for w in (waves.real, waves.imag)
    )
    level = gx.log10(gx.maximum(mel_filters(bands) @ (real**2 + imaginary**2), 1e-10))
    return (gx.maximum(level, level.max() - 8) + 4) / 4


class Attention(nn.Module):
    def __init__(self, g: gx.Graph, width: int, heads: int) -> None:
        self.heads = heads
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(g, width, width) for _ in range(3))
        self.k_proj = nn.Linear(g, width, width, bias=False)

    def split(self, x: gx.Tensor) -> gx.Tensor:
        return x.reshape(1, x.shape[0], self.heads, x.shape[1] // self.heads).swapaxes(1, 2)

    def memory(self, x: gx.Tensor) -> list[gx.Tensor]:
        """The keys and the values by which `x` is attended to."""
        return [self.split(self.k_proj(x)), self.split(self.v_proj(x))]

    def forward(self, x: gx.Tensor, memory: Sequence[gx.Tensor], causal: bool = False) -> Any:
        keys, values = memory
        attended = nn.attention(self.split(self.q_proj(x)), keys, values, causal=causal)
        return self.out_proj(attended.swapaxes(1, 2).reshape(x.shape))


class EncoderLayer(nn.Module):
    def __init__(self, g: gx.Graph, width: int, heads: int, hidden: int) -> None:
        self.self_attn = Attention(g, width, heads)
        self.self_attn_layer_norm = nn.LayerNorm(g, width)
        self.final_layer_norm = nn.LayerNorm(g, width)
        self.fc1, self.fc2 = nn.Linear(g, width, hidden), nn.Linear(g, hidden, width)

    def feed_forward(self, x: gx.Tensor) -> Any:
        return x + self.fc2(nn.gelu(self.fc1(self.final_layer_norm(x))))

    def forward(self, x: gx.Tensor) -> Any:
        y = self.self_attn_layer_norm(x)
        return self.feed_forward(x + self.self_attn(y, self.self_attn.memory(y)))


class DecoderLayer(EncoderLayer):
    def __init__(self, g: gx.Graph, width: int, heads: int, hidden: int) -> None:
        super().__init__(g, width, heads, hidden)
        self.encoder_attn = Attention(g, width, heads)
        self.encoder_attn_layer_norm = nn.LayerNorm(g, width)

    def forward(  # type: ignore[override]
        self, x: gx.Tensor, heard: Sequence[gx.Tensor], cache: nn.KVCache, past: gx.Dim
    ) -> Any:
        y = self.self_attn_layer_norm(x)
        x = x + self.self_attn(y, cache(*self.self_attn.memory(y), past), causal=True)
        return self.feed_forward(x + self.encoder_attn(self.encoder_attn_layer_norm(x), heard))


class Encoder(nn.Module):
    def __init__(self, g: gx.Graph, config: dict[str, Any]) -> None:
        width, self.bands = config["d_model"], config["num_mel_bins"]
        sizes = width, config["encoder_attention_heads"], config["encoder_ffn_dim"]
        self.conv1 = nn.Conv1d(g, self.bands, width, 3, padding=1)
        self.conv2 = nn.Conv1d(g, width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(g, config["max_source_positions"], width)
        layers = (EncoderLayer(g, *sizes) for _ in range(config["encoder_layers"]))
        self.layers, self.layer_norm = nn.Sequential(*layers), nn.LayerNorm(g, width)

    def forward(self, sound: gx.Tensor) -> Any:
        """A vector for every two frames of the sound."""
        x = nn.gelu(self.conv2(nn.gelu(self.conv1(log_mel(sound, self.bands)))))
        return self.layer_norm(self.layers(x.T + self.embed_positions.weight))


class Decoder(nn.Module):
    def __init__(self, g: gx.Graph, config: dict[str, Any]) -> None:
        width = config["d_model"]
        sizes = width, config["decoder_attention_heads"], config["decoder_ffn_dim"]
        self.embed_tokens = nn.Embedding(g, config["vocab_size"], width)
        self.embed_positions = nn.Embedding(g, config["max_target_positions"], width)
        self.layers = [DecoderLayer(g, *sizes) for _ in range(config["decoder_layers"])]
        self.layer_norm = nn.LayerNorm(g, width)

    def forward(
        self,
        ids: gx.Tensor,
        heard: Sequence[Sequence[gx.Tensor]],
        caches: Sequence[nn.KVCache],
        past: gx.Dim,
    ) -> Any:
        """The state of the last of `ids`. `heard` is each layer's memory of the sound."""
        x = self.embed_tokens(ids) + self.embed_positions.weight[past : past + ids.shape[0]]
        for layer, memory, cache in zip(self.layers, heard, caches, strict=True):
            x = layer(x, memory, cache, past)
        return self.layer_norm(x[-1])
