"""Teaches a language model to avoid the letter e with GRPO, first on plain PyTorch and then on isobit.

Each step samples answers with `generate`, from prompts that are padded on the left, and trains on those answers packed
into one row. It prints the gap: the largest difference between the sampler's and the trainer's log-probability of a
token. Both have the same weights, so any gap is rounding. On isobit it is 0.

pip install torch transformers
python examples/grpo.py
python examples/grpo.py --ordering tree --steps 2  # without an H100's tensor cores, which are slow to emulate
"""

import argparse
import contextlib
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, BatchEncoding, PreTrainedModel

import isobit.torch

QUESTIONS = ["Why is the sky blue?", "Describe a cat in a few words.", "What is rain?", "Tell me about a big old city."]


class Rollout(NamedTuple):
    prompt: Tensor
    answer: Tensor
    # The sampler's, for each token of the answer.
    log_probabilities: Tensor


def log_probabilities_of(tokens: Tensor, logits: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


def sample(model: PreTrainedModel, prompts: BatchEncoding, group: int, length: int) -> list[Rollout]:
    """`group` answers to each prompt, from the model's own distribution. An answer ends at its first end of text."""
    unwarped = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0}
    sampled = model.generate(
        **prompts,
        **unwarped,
        num_return_sequences=group,
        max_new_tokens=length,
        output_logits=True,
        return_dict_in_generate=True,
    )
    answers = sampled.sequences[:, prompts.input_ids.shape[1] :]
    scores = log_probabilities_of(answers, torch.stack(sampled.logits, 1))
    is_end = torch.isin(answers, torch.tensor(model.generation_config.eos_token_id, device=answers.device)).long()
    lengths = (is_end.cumsum(1) == is_end).sum(1).tolist()
    unpadded = [ids[mask.bool()] for ids, mask in zip(prompts.input_ids, prompts.attention_mask, strict=True)]
    return [Rollout(unpadded[i // group], answers[i, :n], scores[i, :n]) for i, n in enumerate(lengths)]


def score(model: PreTrainedModel, rollouts: list[Rollout]) -> Tensor:
    """The trainer's log-probabilities of all answers, end to end. `position_ids` says where each sequence starts."""
    sequences = [torch.cat([each.prompt, each.answer]) for each in rollouts]
    tokens = torch.cat(sequences)
    positions = [torch.arange(len(each), device=tokens.device) for each in sequences]
    places = torch.cat([own >= len(each.prompt) for own, each in zip(positions, rollouts, strict=True)]).nonzero()[:, 0]
    packed = model(tokens[None], position_ids=torch.cat(positions)[None], use_cache=False, logits_to_keep=places - 1)
    return log_probabilities_of(tokens[places], packed.logits[0])


def grpo_loss(trained: Tensor, sampled: Tensor, rewards: Tensor, lengths: list[int]) -> Tensor:
    """A row of `rewards` is a group. An answer's advantage is how far it is above the others of its group."""
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    advantages = advantages.flatten().repeat_interleave(torch.tensor(lengths, device=rewards.device))
    ratios = (trained - sampled).exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean()


def reward(text: str) -> float:
    letters = [letter for letter in text.lower() if letter.isalpha()]
    return 1 - letters.count("e") / len(letters) if letters else 0


def train(arguments: argparse.Namespace, on_isobit: bool) -> None:
    tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(arguments.device)
    # bfloat16 would round most updates away, so the optimizer has a copy of the weights in float32.
    weights = [each.detach().float() for each in model.parameters()]
    optimizer = torch.optim.AdamW(weights, lr=arguments.learning_rate)
    torch.manual_seed(0)

    for step in range(arguments.steps):
        numbers = range(step * arguments.prompts, (step + 1) * arguments.prompts)
        chats = [[{"role": "user", "content": QUESTIONS[number % len(QUESTIONS)]}] for number in numbers]
        prompts = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        ).to(arguments.device)
        with isobit.torch.sequence_seeds(numbers) if on_isobit else contextlib.nullcontext():
            rollouts = sample(model, prompts, arguments.group, arguments.tokens)

        texts = [tokenizer.decode(each.answer, skip_special_tokens=True) for each in rollouts]
        rewards = torch.tensor([reward(text) for text in texts], device=arguments.device).view(-1, arguments.group)
        sampled, trained = torch.cat([each.log_probabilities for each in rollouts]), score(model, rollouts)
        grpo_loss(trained, sampled, rewards, [len(each.answer) for each in rollouts]).backward()
        for weight, parameter in zip(weights, model.parameters(), strict=True):
            weight.grad, parameter.grad = parameter.grad.float(), None
        optimizer.step()
        for weight, parameter in zip(weights, model.parameters(), strict=True):
            parameter.detach().copy_(weight)

        gap = (trained - sampled).abs().max().item()
        print(f"  step {step + 1:2}  gap {gap:<9.3g}  reward {rewards.mean().item():.3f}  {texts[0]!r}", flush=True)
    print(f"  weights {isobit.torch.digest(model)[:16]}")


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--ordering", choices=["hopper", "ampere", "tree"], default="hopper", help="tree suits a CPU")
    parser.add_argument("--only", choices=["pytorch", "isobit"], help="leave the other run out")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--prompts", type=int, default=4, help="for each step")
    parser.add_argument("--group", type=int, default=4, help="answers to each prompt")
    parser.add_argument("--tokens", type=int, default=16, help="the most in an answer")
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    arguments = parser.parse_args(words)
    if arguments.group < 2 or min(arguments.prompts, arguments.tokens) < 1:
        parser.error("GRPO compares answers, so it needs a prompt, a token, and a group of at least 2")

    if arguments.only != "isobit":
        print("PyTorch")
        train(arguments, on_isobit=False)
    if arguments.only != "pytorch":
        print(f"isobit, with the ordering {arguments.ordering}")
        with isobit.torch.mode(ordering=arguments.ordering):
            train(arguments, on_isobit=True)


if __name__ == "__main__":
    main()
