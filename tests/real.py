"""The real models that tests download. All but the smallest are left to the long tests."""

import pytest

SMALLEST = "EleutherAI/pythia-14m"
LARGER = ["gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"]
REAL_MODELS = [SMALLEST, *(pytest.param(name, marks=pytest.mark.long) for name in LARGER)]
