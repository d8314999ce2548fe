"""The KL between distilgpt2 and its quantised copies, token by token: fusedloss against PyTorch.

Both get the same float32 logits, and their relative errors are against PyTorch in float64. The
closer two models are, the more digits Σ p·(log p − log q) loses. This needs PyTorch and the demo's
libraries, and the first run downloads the model (354 MB).
"""

import time
import timeit
from functools import partial
from statistics import median

import numpy as np
import torch
from gpt2 import GPT2, MODEL, Floats
from texts import zen_of_python
from torch.nn.functional import kl_div, log_softmax

import fusedloss as fl


def by_torch(student: Floats, teacher: Floats) -> Floats:
    log_q, log_p = (log_softmax(torch.from_numpy(z), -1) for z in (student, teacher))
    return kl_div(log_q, log_p, log_target=True, reduction="none").sum(-1).numpy()


def main() -> None:
    model = GPT2(MODEL)
    tokens = model.tokenizer.encode(zen_of_python()).ids[:-1]
    teacher = model.hidden_states(tokens) @ model.embedding.T
    contenders = {"PyTorch": by_torch, "fusedloss": partial(fl.softmax_kl, reduction="none")}
    print(f"{MODEL}, {len(teacher)} tokens × {teacher.shape[1]} classes\n")
    print("| Weights | True mean KL | By | Mean KL | Median error | Worst error | Below 0 | ms |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for bits in (4, 8, 12, 16):
        student = model.quantised(bits).hidden_states(tokens) @ model.embedding.T
        exact = by_torch(student.astype(np.float64), teacher.astype(np.float64))
        for name, divergence in contenders.items():
            time.sleep(0.3)  # until the last library's threads have stopped spinning
            call = partial(divergence, student, teacher)
            kl, seconds = call(), median(timeit.repeat(call, number=1, repeat=9))
            errors = abs(kl / exact - 1)
            print(
                f"| int{bits} | {exact.mean():.4e} | {name} | {kl.mean(dtype=float):.4e}"
                f" | {np.median(errors):.1e} | {errors.max():.1e} | {(kl < 0).sum()}"
                f" | {1e3 * seconds:.1f} |"
            )


if __name__ == "__main__":
    main()
