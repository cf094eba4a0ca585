"""Small versions of common models. Each takes a batch, and gives scores whose last axis is the classes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import nn

BATCH, VOCABULARY = 3, 40


class Architecture(NamedTuple):
    build: Callable[[], nn.Module]
    # The arguments by name. Each has the batch as its first axis.
    inputs: Callable[[], dict[str, torch.Tensor]]
    scores: Callable = lambda output: output.logits


class Block(nn.Module):
    def __init__(self, before, after, time_width):
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(4, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1))
        self.time = nn.Linear(time_width, after)
        self.second = nn.Sequential(nn.GroupNorm(4, after), nn.SiLU(), nn.Conv2d(after, after, 3, padding=1))
        self.skip = nn.Conv2d(before, after, 1) if before != after else nn.Identity()

    def forward(self, x, time):
        return self.second(self.first(x) + self.time(time)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):
    """It predicts the noise in an image, given the step of a diffusion."""

    def __init__(self, width=8):
        super().__init__()
        self.register_buffer("frequencies", 100.0 ** -torch.linspace(0, 1, width // 2))
        self.time = nn.Sequential(nn.Linear(width, width), nn.SiLU())
        self.first, self.last = nn.Conv2d(3, width, 3, padding=1), nn.ConvTranspose2d(width, 3, 3, padding=1)
        self.before, self.after = Block(width, width, width), Block(2 * width, width, width)
        self.down = nn.Conv2d(width, width, 3, stride=2, padding=1)
        self.attention = nn.MultiheadAttention(width, 1, batch_first=True)

    def forward(self, images, steps):
        angles = steps[:, None] * self.frequencies
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        skipped = self.before(self.first(images), time)
        low = self.down(skipped)
        tokens = low.flatten(2).mT
        low = low + self.attention(tokens, tokens, tokens, need_weights=False)[0].mT.reshape(low.shape)
        return self.last(self.after(torch.cat([F.interpolate(low, scale_factor=2), skipped], 1), time))


def normed(before, after, size, activation=nn.Identity, **options):
    convolution = nn.Conv2d(before, after, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation())


class MobileNet(nn.Module):
    """One inverted residual block, with version 3's squeeze and excitation. transformers' has sixteen at any size."""

    def __init__(self, width=8, wide=24):
        super().__init__()
        self.stem = normed(3, width, 3, nn.Hardswish, stride=2)
        self.expand = nn.Sequential(normed(width, wide, 1, nn.ReLU6), normed(wide, wide, 5, nn.ReLU6, groups=wide))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Hardsigmoid())
        self.project = normed(wide, width, 1)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(width, 5))

    def forward(self, pixel_values):
        x = self.stem(pixel_values)
        wide = self.expand(x)
        return self.head(x + self.project(wide * self.gate(wide)))


class Tagger(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, width), nn.Linear(2 * width, 5)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, dropout=0.1, bidirectional=True)

    def forward(self, input_ids):
        return self.head(self.lstm(self.embedding(input_ids))[0])


class Recommender(nn.Module):
    """Bags of items and dense features meet in dot products, as in DLRM."""

    def __init__(self, width=8):
        super().__init__()
        self.seen, self.liked = (nn.EmbeddingBag(VOCABULARY, width, mode=mode) for mode in ("mean", "sum"))
        self.dense = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(9 + width, 2)

    def forward(self, features, items, ratings):
        starts = torch.arange(0, items.numel(), items.shape[1], device=items.device)
        dense = self.dense(features)
        vectors = torch.stack([dense, self.seen(items), self.liked(items.flatten(), starts, ratings.flatten())], 1)
        return self.head(torch.cat([dense, (vectors @ vectors.mT).flatten(1)], 1))


def tokens(length=6):
    return torch.randint(3, VOCABULARY, (BATCH, length))


def pixels(size):
    return {"pixel_values": torch.randn(BATCH, 3, size, size)}


def classifier(family, size, **settings):
    def build():
        config = transformers.AutoConfig.for_model(family, num_labels=5, image_size=size, **settings)
        return transformers.AutoModelForImageClassification.from_config(config)

    return Architecture(build, lambda: pixels(size))


TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def language_model(family, **settings):
    def build():
        config = transformers.AutoConfig.for_model(family, initializer_range=0.2, use_cache=False, **TOKENS, **settings)
        return transformers.AutoModelForCausalLM.from_config(config)

    return Architecture(build, lambda: {"input_ids": tokens()})


def experts(family, **settings):
    return language_model(family, **LAYERS | {"num_key_value_heads": 2, "num_experts_per_tok": 3} | settings)


def clip():
    sizes = {"text_config": LAYERS | TOKENS, "vision_config": LAYERS | {"image_size": 8, "patch_size": 4}}
    return transformers.CLIPModel(transformers.CLIPConfig(projection_dim=8, **sizes))


def whisper():
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in SPEECH.items()}
    positions = {"max_source_positions": 8, "max_target_positions": 8, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(d_model=32, num_mel_bins=8, use_cache=False, **sizes, **positions, **TOKENS)
    return transformers.WhisperForConditionalGeneration(config)


SPEECH = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
ROUTING = {"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0}
ARCHITECTURES = {
    "resnet": classifier("resnet", 32, embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]),
    "mobilenet": Architecture(MobileNet, lambda: pixels(16), lambda output: output),
    "convnext": classifier("convnext", 16, num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], drop_path_rate=0.2),
    "unet": Architecture(
        UNet,
        lambda: {"images": torch.randn(BATCH, 3, 8, 8), "steps": torch.randint(50, (BATCH,))},
        lambda output: output.movedim(1, -1),
    ),
    "vit": classifier("vit", 8, patch_size=4, **LAYERS),
    "clip": Architecture(
        clip,
        lambda: {"input_ids": tokens().index_fill(1, torch.tensor(5), 2), **pixels(8)},
        lambda output: torch.cat([output.image_embeds, output.text_embeds, output.logits_per_text.diag()[:, None]], 1),
    ),
    "whisper": Architecture(
        whisper, lambda: {"input_features": torch.randn(BATCH, 8, 16), "decoder_input_ids": tokens()}
    ),
    "mamba": language_model("mamba", hidden_size=16, state_size=4, num_hidden_layers=1),
    "mixtral": experts("mixtral", num_local_experts=4),
    "qwen3_moe": experts("qwen3_moe", num_experts=8, moe_intermediate_size=16, norm_topk_prob=True),
    "deepseek_v3": experts("deepseek_v3", moe_intermediate_size=16, **LATENT, **ROUTING),
    "gpt_oss": experts("gpt_oss", num_local_experts=4, head_dim=16, sliding_window=4),
    "lstm": Architecture(Tagger, lambda: {"input_ids": tokens(4)}, lambda output: output),
    "recommender": Architecture(
        Recommender,
        lambda: {"features": torch.randn(BATCH, 4), "items": tokens(5), "ratings": torch.rand(BATCH, 5)},
        lambda output: output,
    ),
}
