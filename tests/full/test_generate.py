"""The language models against transformers: published checkpoints, and each variant in small."""

import json
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
import transformers

from benchmarks.perplexity import perplexity, reference_manual
from examples import decoding, generate, hub, language_models

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
PROMPT = "The history of the bicycle begins in the early nineteenth century, when"


def fetch(name):
    return hub.fetch(name, *language_models.FILES, *hub.WEIGHTS)


def reference_logits(folder, ids):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_logits_and_64_greedy_tokens_match(name):
    folder, seen = fetch(name), []
    ids = hub.read_tokenizer(folder).encode(PROMPT).ids
    assert ids == transformers.AutoTokenizer.from_pretrained(folder)(PROMPT).input_ids

    def choose(logits):
        seen.append(logits)
        return int(logits.argmax())

    logits, context = language_models.logits_of(folder)
    tokens = list(
        islice(generate.continuation(logits.graph.compile(logits), ids, context, choose), 64)
    )
    # If each token is the reference's choice after those before it, so is the whole text.
    expected = reference_logits(folder, ids + tokens[:-1])[-64:]
    assert tokens == expected.argmax(-1).tolist()
    np.testing.assert_allclose(seen, expected, rtol=0, atol=1e-3)


def test_the_chat_format_matches():
    theirs = transformers.AutoTokenizer.from_pretrained(fetch(SMOL)).apply_chat_template(
        [{"role": "user", "content": PROMPT}], add_generation_prompt=True, tokenize=False
    )
    assert generate.as_chat(fetch(SMOL), PROMPT) == theirs


LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}


@pytest.mark.parametrize(
    ("kind", "settings", "context"),
    [
        ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}, 32),
        ("mistral", {"sliding_window": 20}, 20),
        ("qwen2", {"tie_word_embeddings": True}, 32),
        ("qwen3", {"head_dim": 16}, 32),
        ("gpt2", {"tie_word_embeddings": False, "activation_function": "gelu"}, 32),
    ],
)
def test_each_variant_matches_in_small(tmp_path, kind, settings, context):
    write_small(tmp_path, kind, **settings)
    assert_same_logits(tmp_path, context)


@pytest.mark.parametrize(
    ("kind", "settings", "edits", "context"),
    [
        ("llama", {"rope_parameters": LLAMA3}, {"original_max_position_embeddings": 8}, 32),
        ("mistral", {"sliding_window": 20}, {"use_sliding_window": False, "mlp_bias": True}, 20),
        ("qwen2", {}, {"attention_bias": True, "sliding_window": 8}, 32),
        ("gpt2", {}, {"num_attention_heads": 2}, 32),
    ],
)
def test_settings_that_transformers_reads_but_does_not_write(
    tmp_path, kind, settings, edits, context
):
    write_small(tmp_path, kind, **settings)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edits))
    assert_same_logits(tmp_path, context)


def test_the_generation_config_gives_the_same_tokens(tmp_path):
    write_small(tmp_path, "qwen2")
    settings = {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "suppress_tokens": [1, 2]}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    model, ids = transformers.AutoModelForCausalLM.from_pretrained(tmp_path), [5, 6, 7]
    expected = model.generate(torch.tensor([ids]), max_new_tokens=25)[0, 3:].tolist()
    logits, context = language_models.logits_of(tmp_path)
    step = logits.graph.compile(logits, backend="numpy")
    choose = generate.chooser(decoding.read_settings(tmp_path), ids, 0, 1, None)
    assert list(islice(generate.continuation(step, ids, context, choose), 25)) == expected


def write_small(folder, kind, **settings):
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 50}
    sizes |= {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 32}
    config = transformers.AutoConfig.for_model(kind, **sizes, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    model.save_pretrained(folder, max_shard_size="20KB")


def assert_same_logits(folder, context):
    logits, found = language_models.logits_of(folder, every=True)
    assert found == context
    ids = list(range(context))
    np.testing.assert_allclose(
        logits.eval(ids=ids, past=0), reference_logits(folder, ids), atol=1e-4
    )


WATCHED = """
import runpy, sys
sys.argv.pop(0)
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    assert not {"torch", "transformers"} & sys.modules.keys()
    print(open("/proc/self/status").read(), file=sys.stderr)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its memory from /proc")
@pytest.mark.parametrize("weights", ["stored", "int8"])
def test_the_command_answers_within_the_weights_size_plus_500_mb(weights):
    size = (fetch(SMOL) / "model.safetensors").stat().st_size
    options = "--chat", "--prompt", "What is the capital of France?", "--weights", weights
    command = [sys.executable, "-c", WATCHED, generate.__file__, *options, "--max-tokens", "16"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("The capital of France is Paris.")
    assert int(done.stderr.split("VmHWM:")[1].split()[0]) * 1024 < size + 500e6


def test_8_bit_weights_keep_the_perplexity_within_2_percent():
    ids = np.array(hub.read_tokenizer(fetch(SMOL)).encode(reference_manual()).ids[:513])
    logits = torch.tensor(reference_logits(fetch(SMOL), ids[:-1].tolist()))
    exact = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:])).exp().item()
    assert perplexity(fetch(SMOL), "int8", ids) == pytest.approx(exact, rel=0.02)
