"""A pretrained BERT from a model hub or a folder. Only data are read: no code, and no pickle."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from floodline.errors import InputError
from floodline.learn.methods.registry import needing_extras
from floodline.learn.papers.attention.bert import EncoderLayer

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read when the hub's client is first imported

_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.txt"]
_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "first_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "second_norm": "output.LayerNorm",
}


@dataclass(frozen=True, slots=True)
class Pretrained:
    model: Any  # transformers.BertModel
    tokenizer: Any  # tokenizers.Tokenizer

    def layers(self, count: int | None, dropout: float) -> list[EncoderLayer]:
        """The lowest so many, around the pretrained weights."""
        config, layers = self.model.config, []
        for source in self.model.encoder.layer[:count]:
            layer = EncoderLayer(
                config.hidden_size,
                config.num_attention_heads,
                config.intermediate_size,
                dropout,
                config.layer_norm_eps,
            )
            for ours, theirs in _PARTS.items():
                layer.get_submodule(ours).load_state_dict(source.get_submodule(theirs).state_dict())
            layers.append(layer)
        return layers


def load_pretrained(name: str) -> Pretrained:
    with needing_extras():
        from huggingface_hub import snapshot_download
        from transformers import AutoTokenizer, BertConfig, BertModel
        from transformers.utils import logging

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        # Left to itself, Transformers would ask a service on the hub to convert pickled weights.
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = Path(snapshot_download(name, allow_patterns=_FILES))
        config, _ = BertConfig.get_config_dict(folder, local_files_only=True)
        if config.get("model_type") != "bert" or config.get("hidden_act", "gelu") != "gelu":
            raise ValueError("its config.json does not describe a plain BERT")
        loaded: Any = BertModel.from_pretrained(
            folder,
            add_pooling_layer=False,
            dtype="float32",
            local_files_only=True,
            output_loading_info=True,
            use_safetensors=True,
        )
        model, loading = loaded
        if loading["missing_keys"]:
            raise ValueError(f"its weights lack {min(loading['missing_keys'])}")
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids) or len(tokenizer) > model.config.vocab_size:
            raise ValueError("its tokenizer is missing, or is another model's")
    except Exception as error:  # three libraries' errors, with no narrower base class
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the pretrained model {name!r} cannot be loaded: {cause}; "
            "name a folder or a hub's model with a BERT in safetensors"
        ) from error
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    return Pretrained(model, tokenizer.backend_tokenizer)
