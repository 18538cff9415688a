"""Every setting that transformers knows is obeyed, refused, or listed here as changing nothing."""

import dataclasses
import inspect
from pathlib import Path

import pytest
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from examples import decoding, generate, language_models, transcribe, whisper, whisper_prompt

FOR_TRAINING = """
activation_dropout apply_spec_augment attention_dropout attn_pdrop decoder_layerdrop dropout
embd_pdrop encoder_layerdrop init_std initializer_range mask_feature_length mask_feature_min_masks
mask_feature_prob mask_time_length mask_time_min_masks mask_time_prob resid_pdrop
"""
FOR_OTHER_HEADS = """
add_cross_attention classifier_proj_size id2label label2id median_filter_width problem_type
summary_activation summary_first_dropout summary_proj_to_labels summary_type summary_use_proj
use_weighted_layer_sum
"""
FOR_SPEED = """
assistant_confidence_threshold assistant_early_exit assistant_ensemble_weight assistant_lookbehind
cache_config cache_implementation chunk_size_feed_forward compile_config continuous_batching_config
disable_compile is_assistant low_memory max_cache_len max_matching_ngram_size num_assistant_tokens
num_assistant_tokens_schedule prefill_chunk_size pretraining_tp prompt_lookup_num_tokens
reorder_and_upcast_attn speculation_type target_lookbehind use_cache use_mtp
"""
FOR_BEAMS = "diversity_penalty early_stopping length_penalty renormalize_logits"
LEFT_TO_OPTIONS = "do_sample dtype temperature top_p"
WITH_NO_EFFECT = """
architectures bos_token_id is_encoder_decoder output_attentions output_hidden_states output_logits
output_scores pad_token_id remove_invalid_values return_attention_mask return_dict
return_dict_in_generate scale_embedding transformers_version
"""
GROUPS = FOR_TRAINING, FOR_OTHER_HEADS, FOR_SPEED, FOR_BEAMS, LEFT_TO_OPTIONS, WITH_NO_EFFECT
IDLE = {name for group in GROUPS for name in group.split()}


def passed_over(names, *modules):
    source = "".join(Path(module.__file__).read_text() for module in modules)
    return {name for name in names if name[0] != "_" and f'"{name}"' not in source} - IDLE


@pytest.mark.parametrize("kind", [*language_models.ARCHITECTURES, "whisper"])
def test_those_of_a_model(kind):
    names = [field.name for field in dataclasses.fields(transformers.CONFIG_MAPPING[kind])]
    modules = [transcribe, whisper, whisper_prompt] if kind == "whisper" else [language_models]
    assert not passed_over(names, decoding, *modules)


def test_those_of_decoding():
    modules = decoding, generate, transcribe, whisper_prompt
    assert not passed_over(vars(transformers.GenerationConfig()), *modules)


def test_those_of_the_spectrogram():
    names = inspect.signature(transformers.WhisperFeatureExtractor).parameters.keys() - {"kwargs"}
    assert not passed_over(names, transcribe)


def test_the_names_of_languages():
    assert whisper_prompt.CODES == TO_LANGUAGE_CODE
