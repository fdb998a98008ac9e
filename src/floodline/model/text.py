"""Rows written as text and cut into tokens, for a graph that is a language model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.model.graph import GraphError
from floodline.model.manifest import Text
from floodline.model.preparation import Values

if TYPE_CHECKING:
    from tokenizers import Tokenizer

PADDING = -1  # fills a short text up
UNKNOWN_WORD = "unknown"
TEXTS_AT_A_TIME = 64  # a language model's activations are large

_ENCODED_AT_A_TIME = 1024
_MARKERS = 2  # before and after a text
_BERT_PARTS = {"normalizer": "BertNormalizer", "pre_tokenizer": "BertPreTokenizer", "model": "WordPiece"}


def row_as_text(names: Sequence[str], row: Sequence[float]) -> str:
    return " ".join(
        f"{name} {UNKNOWN_WORD if isnan(value) else format(value, '.3g')}"
        for name, value in zip(names, row, strict=True)
    )


def _is_of_bert(tokenizer: Any) -> bool:
    """Other kinds can hold rules that lengthen a text without bound."""
    try:
        closing = tokenizer["post_processor"]
        return all(tokenizer[part]["type"] == kind for part, kind in _BERT_PARTS.items()) and (
            closing["type"] == "BertProcessing"
            or (closing["type"] == "TemplateProcessing" and len(closing["single"]) <= _MARKERS + 1)
        )
    except (KeyError, TypeError):
        return False


@dataclass(frozen=True)
class TextEncoder:
    text: Text
    tokenizer: bytes  # JSON, as the `tokenizers` library saves it

    def tokens(self, prepared: Values) -> tuple[Values, NDArray[np.intp]]:
        """The token numbers of each distinct row, and each row's place among those.

        A flood repeats itself, so most rows need not be read again.
        """
        distinct, places = np.unique(prepared, axis=0, return_inverse=True)
        tokens, encoder = np.empty((len(distinct), self.text.tokens), np.float32), self._encoder
        for first in range(0, len(distinct), _ENCODED_AT_A_TIME):
            part = slice(first, first + _ENCODED_AT_A_TIME)
            try:
                read = encoder.encode_batch_fast(
                    [row_as_text(self.text.names, row) for row in distinct[part].tolist()]
                )
                is_there = [encoded.attention_mask for encoded in read]
                tokens[part] = np.where(is_there, [encoded.ids for encoded in read], PADDING)
            except Exception as error:  # its errors have no narrower base class
                raise GraphError(f"its rows cannot be read as text: {error}") from error
        return tokens, places.reshape(-1)

    @cached_property
    def _encoder(self) -> "Tokenizer":
        try:
            from tokenizers import Tokenizer
        except ModuleNotFoundError as error:
            raise InputError(
                "this model reads text and needs tokenizers, which is not installed; "
                "run: pip install tokenizers"
            ) from error
        try:
            if not _is_of_bert(json.loads(self.tokenizer)):
                raise ValueError("it is not a plain BERT's")
            encoder = Tokenizer.from_buffer(self.tokenizer)
            if encoder.num_special_tokens_to_add(False) > _MARKERS:
                raise ValueError(f"it adds over {_MARKERS} tokens to a text")
        except (ValueError, RecursionError) as error:
            raise GraphError(f"its tokenizer is damaged: {error}") from error
        encoder.enable_truncation(self.text.tokens)
        encoder.enable_padding(length=self.text.tokens)
        return encoder
