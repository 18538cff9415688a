"""Tiny random checkpoints, against each architecture written out in float64 NumPy."""

import json
import re
from itertools import islice

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import graphcore as gx
from examples import generate, language_models
from examples.settings import Settings

TOKENS, WIDTH, HEADS, INNER, CONTEXT = 256, 32, 4, 48, 24
CONFIGS = {
    "llama": {
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_key_value_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": CONTEXT,
        "rope_theta": 100,
        "rope_scaling": None,
    },
    "gpt2": {
        "n_embd": WIDTH,
        "n_inner": INNER,
        "n_head": HEADS,
        "n_layer": 1,
        "n_positions": CONTEXT,
    },
}
LAYER = "model.layers.0."
SHAPES = {
    "llama": {
        "model.embed_tokens.weight": (TOKENS, WIDTH),
        LAYER + "input_layernorm.weight": (WIDTH,),
        **{f"{LAYER}self_attn.{part}_proj.weight": (WIDTH, WIDTH) for part in "qo"},
        **{f"{LAYER}self_attn.{part}_proj.weight": (WIDTH // 2, WIDTH) for part in "kv"},
        LAYER + "post_attention_layernorm.weight": (WIDTH,),
        **{f"{LAYER}mlp.{part}_proj.weight": (INNER, WIDTH) for part in ("gate", "up")},
        LAYER + "mlp.down_proj.weight": (WIDTH, INNER),
        "model.norm.weight": (WIDTH,),
        "lm_head.weight": (TOKENS, WIDTH),
    },
    "gpt2": {"wte.weight": (TOKENS, WIDTH), "wpe.weight": (CONTEXT, WIDTH), "h.0.attn.bias": (1,)},
}
for name, shape in {
    **dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], (WIDTH,)),
    "h.0.attn.c_attn": (WIDTH, 3 * WIDTH),
    "h.0.attn.c_proj": (WIDTH, WIDTH),
    "h.0.mlp.c_fc": (WIDTH, INNER),
    "h.0.mlp.c_proj": (INNER, WIDTH),
}.items():
    SHAPES["gpt2"] |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}


def attend(q, k, v):
    scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(q.shape[-1])
    weights = np.tril(np.exp(scores))
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v).reshape(-1, WIDTH)


def llama(w, ids):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[f"{name}.weight"]

    def project(x, name):
        return x @ w[f"{LAYER}{name}_proj.weight"].T

    def turn(x):
        angles = np.arange(len(x))[:, None, None] * 100 ** -(np.arange(4) / 4)
        pairs = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = w["model.embed_tokens.weight"][ids]
    h = norm(x, LAYER + "input_layernorm")
    q, k, v = (project(h, f"self_attn.{part}").reshape(len(x), -1, 8) for part in "qkv")
    x = x + project(attend(turn(q), turn(k).repeat(2, 1), v.repeat(2, 1)), "self_attn.o")
    h = norm(x, LAYER + "post_attention_layernorm")
    gate = project(h, "mlp.gate")
    x = x + project(gate / (1 + np.exp(-gate)) * project(h, "mlp.up"), "mlp.down")
    return norm(x, "model.norm") @ w["lm_head.weight"].T


def gpt2(w, ids):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def project(x, name):
        return x @ w[f"h.0.{name}.weight"] + w[f"h.0.{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: len(ids)]
    heads = project(norm(x, "h.0.ln_1"), "attn.c_attn").reshape(len(x), 3, HEADS, -1)
    x = x + project(attend(*heads.swapaxes(0, 1)), "attn.c_proj")
    h = project(norm(x, "h.0.ln_2"), "mlp.c_fc")
    h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
    return norm(x + project(h, "mlp.c_proj"), "ln_f") @ w["wte.weight"].T


def write_model(folder, kind="llama", dtype=np.float32, change=None, **settings):
    """Writes a checkpoint in two shards, with a token for each byte. Returns the reference."""
    random = np.random.default_rng(0)
    weights = {n: random.normal(0, 0.4, shape).astype(dtype) for n, shape in SHAPES[kind].items()}
    stored = {n: array for n, array in (weights | (change or {})).items() if array is not None}
    shards = {name: f"model-{at % 2}.safetensors" for at, name in enumerate(stored)}
    for shard in set(shards.values()):
        save_file({n: stored[n] for n in stored if shards[n] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    config = {"model_type": kind, "vocab_size": TOKENS} | CONFIGS[kind] | settings
    (folder / "config.json").write_text(json.dumps(config))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: at for at, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    exact = {name: array.astype(np.float64) for name, array in weights.items()}
    return lambda ids: {"llama": llama, "gpt2": gpt2}[kind](exact, ids)


def greedy(reference, ids, count):
    for _ in range(count):
        ids = [*ids, int(reference(ids)[-1].argmax())]
    return ids[-count:]


def run(folder, prompt="Hi", **options):
    generate.main(prompt, str(folder), **{"backend": "numpy", "max_tokens": 4} | options)


def test_one_program_reads_the_prompt_and_fills_the_context(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(generate, "CHUNK", 3)
    reference = write_model(tmp_path, dtype=ml_dtypes.bfloat16)
    logits, context = language_models.logits_of(tmp_path)
    step = logits.graph.compile(logits, backend=backend)
    for ids in [5, 200, 17, 3, 99, 64, 1], [7]:
        tokens = list(generate.continuation(step, ids, context, np.argmax))
        assert tokens == greedy(reference, ids, CONTEXT + 1 - len(ids))


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_weights_stay_as_stored_and_the_arithmetic_is_float32(tmp_path, kind, dtype):
    reference, ids = write_model(tmp_path, kind, dtype, torch_dtype="bfloat16"), [9, 250, 3, 3, 77]
    logits, _ = language_models.logits_of(tmp_path, every=True)
    assert {str(weight.dtype) for weight in logits.graph.parameters()} == {dtype}
    step = logits.graph.compile(logits, backend="numpy")
    found = np.concatenate([step(ids=ids[:3], past=0), step(ids=ids[3:], past=3)])
    np.testing.assert_allclose(found, reference(ids), atol=2e-5)


def test_int8_leaves_no_large_float_weight(tmp_path):
    reference = write_model(tmp_path, "gpt2")
    logits, _ = language_models.logits_of(tmp_path, "int8")
    large = [x for x in gx.state_set(logits.graph) if x.spec.size >= TOKENS * WIDTH]
    assert [str(x.spec) for x in large] == [f"i8[{TOKENS}, {WIDTH}]"]
    np.testing.assert_allclose(logits.eval(ids=[1, 2], past=0), reference([1, 2])[-1], atol=0.05)


def test_it_prints_the_text_and_stops_where_the_model_does(tmp_path, capsys):
    reference, prompt = write_model(tmp_path), " é\n"
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokens = greedy(reference, tokenizer.encode(prompt).ids, 21)
    run(tmp_path, prompt, max_tokens=99)
    out, err = capsys.readouterr()
    assert out == prompt + tokenizer.decode(tokens) + "\n"
    assert re.search(
        r"Read 4 tokens .* wrote 21 at [\d.]+ tokens/s; the context of 24 is full", err
    )

    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[2]]}))
    run(tmp_path, prompt)
    assert f"wrote {tokens.index(tokens[2])}" in capsys.readouterr().err


@pytest.mark.parametrize("prompt", ["ab", "ab\ufffd", "\ufffd\ufffd", "a😀"])
def test_the_stream_repeats_nothing_and_drops_nothing(tmp_path, capsys, prompt):
    write_model(tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    half_ended = tokenizer.encode("x😀é").ids[:-1]
    generate.stream(tokenizer, tokenizer.encode(prompt).ids, iter(half_ended))
    assert capsys.readouterr().out == "x😀\ufffd\n"


@pytest.mark.parametrize(
    ("wide", "held"), [("ln_f.bias", "float32"), ("h.0.attn.bias", "bfloat16")]
)
def test_a_wider_bias_is_not_rounded_but_a_mask_does_not_count(tmp_path, wide, held):
    write_model(tmp_path, "gpt2", ml_dtypes.bfloat16, {wide: np.full(WIDTH, 1.001, "f")})
    assert language_models.stored_dtype(tmp_path) == held


@pytest.mark.parametrize(
    ("settings", "context"),
    [
        ({"model_type": "mistral"}, 4096),
        ({"model_type": "mistral", "sliding_window": None}, 9000),
        ({"model_type": "mistral", "sliding_window": 8, "use_sliding_window": False}, 8),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 0}, 9000),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 0}, 4096),
        ({"model_type": "qwen3", "use_sliding_window": True, "max_window_layers": 1}, 9000),
    ],
)
def test_the_context_ends_with_the_first_window(tmp_path, settings, context):
    write_model(tmp_path, max_position_embeddings=9000, **settings)
    config = language_models.read_config(tmp_path)
    assert language_models.Llama(gx.Graph(), config, "float32").context == context


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [3, 3, 3]),
        ({"repetition_penalty": 2}, [3, 2, 3]),
        ({"no_repeat_ngram_size": 2}, [3, 3, 2]),
        ({"suppress_tokens": [3], "begin_suppress_tokens": [2]}, [1, 2, 2]),
        ({"eos_token_id": 3, "min_new_tokens": 2}, [2, 2, 3]),
        ({"eos_token_id": 3, "min_length": 2}, [2, 3, 3]),
    ],
)
def test_the_generation_config_steers_the_choice(settings, expected):
    choose = generate.chooser(Settings("generation_config.json", settings), [0], 0, 1, None)
    assert [choose(np.float32([0, 1, 3, 4])) for _ in expected] == expected


def test_draws_keep_to_the_models_top_k():
    choose = generate.chooser(Settings("generation_config.json", {"top_k": 2}), [0], 9, 1, 0)
    assert {choose(np.float32([0, 4, 3, 1])) for _ in range(50)} == {1, 2}


def test_a_seed_fixes_the_draws(tmp_path, capsys):
    write_model(tmp_path)
    texts = []
    for seed in 1, 1, 2:
        run(tmp_path, temperature=1, seed=seed, max_tokens=8)
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.1, 0.6, 0, 0.3]),
        (1, 0.8, [0, 2 / 3, 0, 1 / 3]),
        (1, 0, [0, 1, 0, 0]),
        (0.5, 1, [1 / 46, 36 / 46, 0, 9 / 46]),
        (1e-320, 1, [0, 1, 0, 0]),
    ],
)
def test_sampling_draws_from_the_likeliest_share(temperature, top_p, expected):
    random, logits = np.random.default_rng(0), np.log(np.float32([0.1, 0.6, 1e-30, 0.3])) + 500
    draws = iter(lambda: generate.sample(logits, temperature, top_p, random), None)
    shares = np.bincount(list(islice(draws, 2000)), minlength=4) / 2000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert not shares[np.equal(expected, 0)].any()


def test_the_chat_template_wraps_the_prompt_in_a_sandbox(tmp_path):
    template = "{{ bos_token }}{{ messages[0].content }}{{ '>' if add_generation_prompt }}"
    settings = {"bos_token": {"content": "<s>"}, "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert generate.as_chat(tmp_path, "{{ 1 }}") == "<s>{{ 1 }}>"
    (tmp_path / "chat_template.jinja").write_text("{{ messages.__class__.__name__ }}")
    with pytest.raises(gx.GraphError, match=r"chat template failed: .* unsafe"):
        generate.as_chat(tmp_path, "Hi")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"model_type": "bert"}, {}, "model_type is 'bert', but this runs only: gpt2, llama"),
        ({"hidden_size": None}, {}, "has no 'hidden_size'"),
        ({"num_attention_heads": 0}, {}, "num_attention_heads must be a number from 1 up"),
        ({"hidden_act": "swish2"}, {}, "hidden_act is 'swish2'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, {}, "'yarn'"),
        ({"rope_scaling": 2}, {}, "rope_scaling must be"),
        ({"kind": "gpt2", "n_head": 5}, {}, "n_head, 5, must divide"),
        ({"change": {"lm_head.weight": None}}, {}, r"'lm_head.weight', f32\[256, 32\], is missing"),
        ({"intermediate_size": 40}, {}, r"must be f32\[40, 32\], but is f32\[48, 32\]"),
        ({"change": {"model.norm.weight": np.full(WIDTH, np.nan, "f")}}, {}, "not finite"),
        ({}, {"prompt": ""}, "the prompt is empty"),
        ({}, {"prompt": "\udcff"}, "not valid UTF-8"),
        ({}, {"prompt": "x" * 25}, "has 25 tokens, but the context holds 24"),
        ({}, {"prompt": "x" * 9, "context": 8}, "has 9 tokens, but the context holds 8"),
        ({}, {"chat": True}, "no chat format"),
        ({"eos_token_id": [[1], 2]}, {}, "eos_token_id must be numbers"),
        ({}, {"temperature": np.nan}, "must be numbers"),
        ({"is_causal": False}, {}, "sets is_causal to false, but this runs only with true"),
        ({"kind": "gpt2", "is_causal": False}, {}, "sets is_causal to false"),
        ({"partial_rotary_factor": 0.5}, {}, "sets partial_rotary_factor to 0.5"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, {}, "sets partial_rotary_factor"),
        ({"num_beams": 4}, {}, "sets num_beams to 4"),
        ({"forced_bos_token_id": 0}, {}, "sets forced_bos_token_id to 0"),
        ({"min_p": 0.1}, {"temperature": 1}, "sets min_p to 0.1"),
        ({"repetition_penalty": 0}, {}, "repetition_penalty must be above 0"),
    ],
)
def test_bad_input_gets_a_message(tmp_path, model, options, message):
    write_model(tmp_path, **model)
    with pytest.raises(gx.GraphError, match=message):
        run(tmp_path, **options)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model-0.safetensors"])
def test_a_damaged_or_missing_file_is_named(tmp_path, file):
    write_model(tmp_path)
    for spoil in lambda path: path.write_text("{oops"), lambda path: path.unlink():
        spoil(tmp_path / file)
        with pytest.raises(gx.GraphError, match=file):
            run(tmp_path)
