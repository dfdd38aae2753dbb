"""The text tagger: RecRep over word vectors and a character RNN, with a softmax decoder."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from recrep.config.schema import Config
from recrep.data.batches import bucket_by_length
from recrep.data.tagger_vocabulary import TaggerVocabulary
from recrep.encoders.birnn import BiRnn
from recrep.errors import RecrepError
from recrep.models.latent_encoder import LatentEncoder
from recrep.models.sequence_model import ELBO, LossOutput, SequenceModel
from recrep.nn.decoders import SoftmaxDecoder
from recrep.nn.dropout import Dropout
from recrep.nn.latents import Encoding, Latents
from recrep.nn.sequences import gather_steps
from recrep.objectives.base import ModelOutputs
from recrep.runtime.batch_shard import draw_noise_like
from recrep.runtime.thread_pool import map_in_threads
from recrep.scoring.spans import format_tags, parse_spans
from recrep.tasks.tagger.batches import TextBatch, make_text_batch
from recrep.tasks.tagger.data import Sentences
from recrep.tasks.tagger.objectives import TaggingObjective, WordElboObjective

_INFERENCE_BATCH_WORDS = 2000
_TAGGING = "tagging"


class TextEncoder(LatentEncoder):
    """A `LatentEncoder` with the embeddings that compute its input, from word vectors of size `vector_dim`."""

    def __init__(self, config: Config, vector_dim: int, vocabulary: TaggerVocabulary) -> None:
        tagger = config.tagger
        super().__init__(config, vector_dim + tagger.word_dim + 2 * tagger.char_hidden_dim)
        self.word_dropout = tagger.word_dropout
        self.character_embedding = nn.Embedding(len(vocabulary.characters) + 1, tagger.char_dim)
        self.character_rnn = BiRnn(tagger.char_dim, tagger.char_hidden_dim, "gru")
        self.dropout = Dropout(tagger.input_dropout)
        self.word_embedding = None
        if tagger.word_dim:
            self.word_embedding = nn.Embedding(len(vocabulary.words) + 1, tagger.word_dim)
            nn.init.normal_(self.word_embedding.weight, std=0.1)

    def embed_words(self, batch: TextBatch) -> Tensor:
        """Return the encoder's input (B, T, D): each word's vectors, followed by the encoding of its characters."""
        type_spellings = self._encode_characters(batch)  # (W, 2 × char_hidden_dim)
        type_vectors = batch.vectors  # (W, vector_dim)
        if self.word_embedding is not None:
            type_vectors = torch.cat([type_vectors, self.word_embedding(batch.word_ids)], dim=-1)
        vectors = functional.embedding(batch.tokens, type_vectors)
        spellings = functional.embedding(batch.tokens, type_spellings)
        if self.training:
            keep_mask = draw_noise_like(vectors[..., :1], torch.rand) >= self.word_dropout  # (B, T, 1)
            vectors = vectors * keep_mask
        return self.dropout(torch.cat([vectors, spellings], dim=-1))

    def _encode_characters(self, batch: TextBatch) -> Tensor:
        """Return the final state of each direction of the character RNN, for each distinct word."""
        states = self.character_rnn(self.character_embedding(batch.characters), batch.character_counts)  # (W, C, 2H)
        hidden_dim = states.size(-1) // 2
        forward_state = gather_steps(states, batch.character_counts[:, None] - 1)[:, 0, :hidden_dim]
        backward_state = states[:, 0, hidden_dim:]
        return torch.cat([forward_state, backward_state], dim=-1)


class Tagger(SequenceModel):
    """Predicts one of the tags of `vocabulary` for each word, from word vectors of size `vector_dim` and spelling."""

    encoder: TextEncoder

    def __init__(self, config: Config, vector_dim: int, vocabulary: TaggerVocabulary) -> None:
        num_outputs = len(vocabulary.tags) + len(vocabulary.helpers)
        super().__init__(config, TextEncoder(config, vector_dim, vocabulary), num_outputs)
        if self.total_stride != 1:
            raise RecrepError(f"a tagger needs a step for each word, but its encoder has stride {self.total_stride}.")
        self.tags = vocabulary.tags
        dimensions = self._get_dimensions()
        self.add_objective(_TAGGING, TaggingObjective(config, dimensions, vocabulary.tags))
        if config.recrep.enabled:
            num_classes = min(len(vocabulary.words), config.tagger.decoder_words) + 1
            self.add_objective(ELBO, WordElboObjective(config, dimensions, num_classes, vector_dim))
        self._add_configured_objectives(dimensions)

    @property
    def word_decoder(self) -> SoftmaxDecoder | None:
        """The ELBO's decoder, whose `vectors` must be filled before training, or None without RecRep."""
        objective = self._get_objectives().get(ELBO)
        return objective.decoder if isinstance(objective, WordElboObjective) else None

    def compute_loss(self, batch: TextBatch) -> LossOutput:
        """Return the loss of Eq. 8, with the ELBO of Eq. 6 or 10, and its terms."""
        inputs = self.encoder.embed_words(batch)  # (B, T, D)
        encoding: Encoding = self.encoder(self._transform_inputs(inputs, batch), batch.lengths)

        def infer_latents(encoder: TextEncoder) -> Latents:
            result: Encoding = encoder(encoder.embed_words(batch), batch.lengths, samples=encoding.latents)
            return result.latents

        outputs = ModelOutputs(inputs, encoding, self.upper_encoder, self.output, infer_latents)
        return self._sum_objectives(outputs, batch)

    @torch.no_grad()
    def predict_tags(self, sentences: Sentences) -> list[list[str]]:
        """Return the IOB2 tags of each of `sentences`, from its words alone."""
        crf = cast(TaggingObjective, self.objectives[_TAGGING]).crf

        def decode_batch(indices: list[int]) -> dict[int, list[int]]:
            batch = make_text_batch(sentences, indices, self.device)
            encoding = self.encoder(self.encoder.embed_words(batch), batch.lengths)
            logits, lengths = self._compute_logits(encoding)
            best_paths = crf.find_best_paths(logits[..., : len(self.tags)], lengths)
            return dict(zip(indices, best_paths, strict=True))

        paths: dict[int, list[int]] = {}
        for batch_paths in map_in_threads(decode_batch, bucket_by_length(sentences.lengths, _INFERENCE_BATCH_WORDS)):
            paths |= batch_paths
        predictions = []
        for index, length in sentences.lengths.items():
            bioes_tags = [self.tags[tag_id] for tag_id in paths[index]]
            predictions.append(format_tags(parse_spans(bioes_tags), length))
        return predictions
