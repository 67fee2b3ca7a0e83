"""Sample the bundled, model-generated English corpus from SmolLM2-135M.

Run `python data/make_corpus.py`. The draw is seeded; another processor may round
differently and so sample other text.
"""

import itertools
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
TARGET = Path(__file__).parent / "corpus" / "english.jsonl"
TOKENS = 400_000
BATCH = 128
NEW_TOKENS = 200

TOPICS = """
volcanoes, bread, railways, chess, honey bees, the Roman Empire, jazz, tides, vaccines, bridges,
inflation, poetry, glaciers, football, coffee, libraries, telescopes, deserts, elections, sleep,
gardening, photography, the printing press, coral reefs, taxes, cycling, opera, batteries, rivers,
pottery, the internet, migration, earthquakes, cheese, theatre, satellites, forests, insurance,
basketball, cinema, medieval castles, bacteria, shipping, painting, weather, memory, farming,
contracts, mountains, programming, whales, architecture, tea, the Moon, folk music, democracy,
aviation, friendship, mining, languages, camping, mathematics, textiles, hospitals, birds, banking,
sailing, ancient Egypt, recycling, tennis, philosophy, cities, genetics, wine, newspapers, dogs,
video games, electricity, islands, schools, cars, dance, trade, fossils, cooking, maps, the Arctic,
religion, robots, housing, swimming, museums, the Silk Road, clocks, nutrition, courts, novels,
rock bands, naval history, television
"""
OPENINGS = [
    "The history of {}",
    "I never thought much about {} until",
    "A new report on {}, published on Tuesday,",
    "Question: What should a beginner know about {}?\nAnswer:",
    "Critics of the usual view of {} argue that",
    'She looked up from the book about {} and said, "',
    "In this paper we study {}",
    "Here are some practical tips on {}:",
    "By the end of the nineteenth century, {}",
    "Last summer we spent a week learning about {}, and",
    "The town council met last night to discuss {}.",
    "It was raining when the old man began his story about {}.",
    "Review: this documentary about {}",
    "One common misunderstanding about {} is",
    "Between 1950 and 1990, research on {}",
    "Dear friends,\n\nI am writing to tell you about {}",
]
PERSONAL = re.compile(
    r"@|https?:|www\.|\.(com|org|net|edu|gov)\b"  # addresses and handles
    r"|\d{3}[-. )]+\d{3,4}|\d{5,}"  # telephone, postal and account numbers
    r"|\d+ ([A-Z]\w+ )+(Street|St|Road|Rd|Avenue|Ave|Lane|Drive)\b"
    r"|\b(Mr|Mrs|Ms|Dr|Prof)\.? [A-Z]|[Mm]y name is|date of birth|©"
)


def is_clean(text: str) -> bool:
    """Whether a sample is long enough, prose, free of loops and of personal details."""
    words = text.lower().split()
    if len(words) < 60 or PERSONAL.search(text) or "\ufffd" in text:
        return False
    phrases = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    return len(set(phrases)) > 0.95 * len(phrases) and sum(map(str.isalpha, text)) > 0.7 * len(text)


def samples(model: Any, tokenizer: Any) -> Iterator[str]:
    """Endless continuations of shuffled openings, each cut at its last full sentence."""
    topics = [" ".join(topic.split()) for topic in TOPICS.split(",")]
    prompts = [opening.format(topic) for opening in OPENINGS for topic in topics]
    random.Random(0).shuffle(prompts)
    queue = itertools.cycle(prompts)
    while True:
        batch = tokenizer(list(itertools.islice(queue, BATCH)), padding=True, return_tensors="pt")
        ids = model.generate(
            **batch,
            do_sample=True,
            temperature=0.85,
            top_k=60,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )
        for text in tokenizer.batch_decode(ids, skip_special_tokens=True):
            ends = [match.end() for match in re.finditer(r'[.!?]"?(?=\s|$)', text)]
            yield text[: ends[-1]] if ends else ""


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    written = 0
    with TARGET.open("w", encoding="utf-8") as file:
        for text in filter(is_clean, samples(model, tokenizer)):
            print(json.dumps({"text": text}, ensure_ascii=False), file=file, flush=True)
            written += len(tokenizer.encode(text))
            if written >= TOKENS:
                break


if __name__ == "__main__":
    main()
