"""Hugging Face models as they are used: with their masks, and with their cache."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.torch_scripts import caller_of, exporting, fixed, in_a_suite
from triage import api
from triage.programs.mlir.step_functions import StepFunctions

TEXT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 99}
IMAGE = TEXT | {"image_size": 32, "patch_size": 16}
BOTH = {"d_model": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "vocab_size": 99}
ARCHITECTURES = {
    "BartForSequenceClassification": {"model_type": "bart", **BOTH},
    "BertForMultipleChoice": {"model_type": "bert", **TEXT},
    "ASTModel": {"model_type": "audio-spectrogram-transformer", **TEXT, "max_length": 32, "num_mel_bins": 16},
    "EncodecModel": {"model_type": "encodec", "num_filters": 2, "hidden_size": 8, "codebook_size": 16},
    "Speech2TextForConditionalGeneration": {"model_type": "speech_to_text", **BOTH, "conv_channels": 16},
    "Wav2Vec2BertModel": {"model_type": "wav2vec2-bert", **TEXT},
    "VideoMAEModel": {"model_type": "videomae", **IMAGE, "num_frames": 4},
    "LlavaForConditionalGeneration": {
        "model_type": "llava",
        "image_token_index": 7,
        "text_config": {"model_type": "llama", **TEXT},
        "vision_config": {"model_type": "clip_vision_model", **IMAGE},
    },
    "DPTForDepthEstimation": {"model_type": "dpt", **IMAGE, "num_hidden_layers": 12, "neck_hidden_sizes": [4] * 4},
    "FunnelModel": {"model_type": "funnel", "d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "vocab_size": 99},
}


def folder_of(architecture, config):
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text(json.dumps(config | {"architectures": [architecture]}))
    return "tiny"


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_example_inputs_fit_a_model_that_is_cut_short(name):
    from triage.case import Case
    from triage.opening.models import open_model
    from triage.pytorch.exporting.loading import load
    from triage.toolchains import Toolchain
    from triage.trials.exports import export_job

    case = exporting(random_weights=True, layers=1).applied_to(Case(open_model(folder_of(name, ARCHITECTURES[name]))))
    loaded = load(export_job(case, Toolchain()))
    assert all(output.isfinite().all() for output in loaded.call(loaded.inputs)) and loaded.call(loaded.inputs)


@pytest.mark.whole
def test_inputs_that_triage_cannot_make_are_not_the_users_fault(triage):
    config = {"model_type": "time_series_transformer", "prediction_length": 4}
    ended = triage("run", folder_of("TimeSeriesTransformerModel", config), "--random-weights")
    assert (ended.status, "triage could not make example inputs" in ended.err) == (2, True)


REMOTE_CODE = """import pathlib
import torch
import transformers

pathlib.Path({mark!r}).touch()

class OwnConfig(transformers.PretrainedConfig):
    model_type = "own"
    vocab_size = 9

class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(9, 4)
        self.post_init()

    def forward(self, input_ids):
        return self.table(input_ids)
"""


@pytest.mark.whole
def test_a_models_own_code_runs_only_if_it_is_trusted(triage):
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}}
    folder, mark = folder_of("OwnModel", own), Path("it-ran").absolute()
    Path(folder, "own.py").write_text(REMOTE_CODE.format(mark=str(mark)))
    command = ("run", folder, "--random-weights", "--json")
    env = {"HF_MODULES_CACHE": str(Path("modules").absolute())}
    (refused,) = triage(*command, env=env).json["results"]
    assert ("--trust-remote-code" in refused["advice"]["text"], mark.exists()) == (True, False)
    (trusted,) = triage(*command, "--trust-remote-code", env=env).json["results"]
    assert (trusted["stages"]["inference"], mark.exists()) == ("passed", True)


@pytest.mark.whole
def test_a_decoder_is_tested_on_prefill_and_decode_and_its_caller_generates():
    import torch
    import transformers

    torch.manual_seed(0)
    settings = {"ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.5, "num_hidden_layers": 1, "eos_token_id": None}
    settings["max_position_embeddings"] = 40
    (model := transformers.OPTForCausalLM(transformers.OPTConfig(**TEXT | settings)).eval()).save_pretrained("tiny")
    ones = ((0, 0), (0, 1), (1, 0), (2, 0), (2, 1), (3, 0), (4, 0))
    flags = ("--iree-torch-enable-shape-refinement=true",)
    options = api.Options(compile_flags=flags, functions=StepFunctions(ones=ones))
    found = api.fix("tiny", given=api.Given(options=options), settings=api.Settings(reduce=False))
    assert {"prefill", "decode steps of a padded batch"} <= {each.values for each in found.agreement.samples}
    ids, mask = (
        torch.tensor([[5, 6, 7, 8], [1, 1, 9, 4], [1, 3, 3, 3]]),
        torch.tensor([[1] * 4, [0, 0, 1, 1], [0, 1, 1, 1]]),
    )
    expected = model.generate(ids, attention_mask=mask, max_new_tokens=8, do_sample=False)[:, 4:]
    assert len(expected.unique()) > 3
    assert caller_of(found).generate(input_ids=ids, attention_mask=mask, max_new_tokens=8).tolist() == expected.tolist()
    assert caller_of(found).generate(input_ids=ids[:1], max_new_tokens=8).tolist() == expected[:1].tolist()
    assert caller_of(found).generate([3] * 30, max_new_tokens=11).shape == (1, 11)
    with pytest.raises(ValueError, match="41 tokens, and the model takes at most 40"):
        caller_of(found).generate([3] * 30, max_new_tokens=12)


@pytest.mark.whole
def test_given_shapes_get_one_plain_call_with_a_mask():
    given = api.Given(options=api.Options(export=api.Export(random_weights=True), input_shapes=((3, 5),)))
    result = in_a_suite(folder_of("GPT2LMHeadModel", {"model_type": "gpt2", **TEXT}), given)
    assert (result.failure, result.run.agreement.samples[0].shapes) == (None, ((3, 5), (3, 5)))


@pytest.mark.whole
def test_the_cross_encoder_ranks_a_padded_batch():
    import transformers

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    found = fixed(name, layers=1)
    assert found.limits == ["The model is cut to 1 of its 6 layers."]
    assert found.valid_sizes["length"] == (1, 512) and found.speed.shapes[0] == (1, 128)
    texts = [
        "Museums.",
        "Berlin has 3.5 million inhabitants in an area of 891 square kilometres.",
        "Few people live here.",
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(["how many people live in berlin"] * 3, texts, padding=True, return_tensors="pt")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_hidden_layers=1)
    expected = model(**batch).logits.detach()
    np.testing.assert_allclose(caller_of(found)(**batch).logits, expected, atol=1e-3)
    with pytest.raises(ValueError, match="length is 513, and must be at most 512"):
        caller_of(found)(tokenizer("word " * 511))


def test_whisper_starts_with_a_language_and_its_task():
    import transformers

    from triage.pytorch.exporting.generating import _start

    name = "openai/whisper-tiny"
    tokenizer, start = (
        transformers.AutoTokenizer.from_pretrained(name),
        _start(transformers.GenerationConfig.from_pretrained(name)),
    )
    words = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    assert [each[0] for each in start] == tokenizer.convert_tokens_to_ids(words) and len(start[1]) == 99
