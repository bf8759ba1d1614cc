"""Generates with sampling from a Llama with a static KV cache. One graph serves every token.

It needs PyTorch, transformers and a GPU. The weights are random, so that nothing is downloaded.
"""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

import hipgraphs as hg

PROMPT, NEW_TOKENS = 8, 56


def decoder(model, cache):
    """The function from the latest tokens to the next. The cache counts the positions, on the GPU."""

    def decode(tokens, temperature):
        logits = model(tokens, past_key_values=cache, use_cache=True).logits[:, -1]
        return torch.multinomial((logits.float() / temperature).softmax(-1), 1)

    return decode


def generate(prefill, step, cache, prompt, seed):
    torch.manual_seed(seed)
    cache.reset()
    temperature = torch.tensor(0.8, device="cuda")  # a tensor, so that a new value needs no new graph
    tokens = [prefill(prompt, temperature)]
    for _ in range(NEW_TOKENS - 1):
        tokens.append(step(tokens[-1], temperature))
    return torch.cat(tokens, 1).tolist()


@torch.no_grad()
def main():
    config = LlamaConfig(
        vocab_size=32000, hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
    )
    with torch.device("cuda"):
        model, prompt = LlamaForCausalLM(config).bfloat16().eval(), torch.randint(32000, (1, PROMPT))
    cache = StaticCache(config=config, max_cache_len=PROMPT + NEW_TOKENS)
    decode = decoder(model, cache)
    step = hg.graphed(decode)

    for seed in range(2):
        texts = []
        for name, function in (("eager", decode), ("graphed", step)):
            start = time.perf_counter()
            texts.append(generate(decode, function, cache, prompt, seed))
            print(f"seed {seed}, {name}: {NEW_TOKENS / (time.perf_counter() - start):,.0f} tokens a second")
        assert texts[0] == texts[1], "the graph sampled other tokens"
    print(step)


if __name__ == "__main__":
    main()
