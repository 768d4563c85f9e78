"""Train saved adapters with PEFT in fp32 until killed, and print each loss as `ampc train` logs it.

python peft_steps.py MODEL ADAPTERS DATA.npz RATE THREADS
"""

import json
import sys

import numpy as np
import peft
import torch
import transformers


def main() -> None:
    source, adapters, data, rate, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    transformers.logging.disable_progress_bar()
    base = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(base, adapters, is_trainable=True).train()
    batch = {name: torch.from_numpy(array) for name, array in np.load(data).items()}
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], float(rate))
    while True:
        optimizer.zero_grad()
        loss = model(**batch, labels=batch["input_ids"], use_cache=False).loss
        loss.backward()
        optimizer.step()
        print(json.dumps({"loss": loss.item()}), flush=True)


if __name__ == "__main__":
    main()
