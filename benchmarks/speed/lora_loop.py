"""One LoRA run in cltune against a plain loop with peft: CPU seconds and peak memory, each in a new process.

Both fine-tune DINOv2-small on the same numbers of digits, and score the same examples after each task.
The seconds leave out the imports and reading the data, and include loading the model.
"""

import argparse
import json
import subprocess
import sys
from statistics import median

import torch
import torch.nn.functional as F
from measuring import cpu_seconds, make_spec, memory_megabytes, run_alone
from peft import LoraConfig, get_peft_model
from transformers import AutoModel

from cltune.data.resident import load_benchmark
from cltune.data.tasks import TaskSequence, make_tasks

SIDE, RANK, BATCH, RATE, SCORED_AT_ONCE = 56, 4, 16, 0.001, 64
DATA = {"data.name": "digits", "data.tasks": 2, "data.per_class": 48, "data.test": 0.1}


def plain(arch: str, tasks: TaskSequence, epochs: int) -> None:
    config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=["q_proj", "v_proj"])
    model = get_peft_model(AutoModel.from_pretrained(arch), config)
    head, data = torch.nn.Linear(model.config.hidden_size, tasks.outputs), tasks.benchmark

    def logits(x: torch.Tensor) -> torch.Tensor:
        x = F.interpolate(x, SIDE, mode="bicubic").expand(-1, 3, -1, -1)
        return head(model(pixel_values=(x - 0.45) / 0.225).pooler_output)

    trained = [value for value in (*model.parameters(), *head.parameters()) if value.requires_grad]
    for task in range(len(tasks.heads)):
        rows, optimizer = tasks.train.rows(task, task), torch.optim.Adam(trained, RATE)
        x, y = torch.tensor(data.x_train[tasks.train.index[rows]]), torch.tensor(tasks.train.label[rows])
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(BATCH):
                optimizer.zero_grad()
                F.cross_entropy(logits(x[batch]), y[batch]).backward()
                optimizer.step()
        with torch.no_grad():
            for examples, inputs in ((tasks.validation, data.x_train), (tasks.test, data.x_test)):
                for part in torch.tensor(inputs[examples.index[examples.rows(0, task)]]).split(
                    SCORED_AT_ONCE
                ):
                    logits(part).argmax(1)


def measured(side: str, arch: str, epochs: int) -> tuple[float, float]:
    torch.set_num_threads(1)
    settings = DATA | {"method.name": "finetune"}
    spec = make_spec(settings)
    tasks = make_tasks(load_benchmark(spec.data), spec.split, spec.order)
    settings |= {"model.name": "transformers", "model.arch": arch, "model.size": SIDE, "model.lora": RANK}
    settings |= {"train.lr": RATE, "train.batch_size": BATCH, "train.epochs": epochs}
    seconds, _ = cpu_seconds(
        lambda: plain(arch, tasks, epochs) if side == "plain" else run_alone(make_spec(settings))
    )
    return seconds, memory_megabytes("VmHWM")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="facebook/dinov2-small")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side", choices=["cltune", "plain"], help="measure only this, here")
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measured(arguments.side, arguments.arch, arguments.epochs)))
        return
    command = [sys.executable, *sys.argv, "--side"]
    pairs = [
        [json.loads(subprocess.check_output([*command, side])) for side in ("cltune", "plain")]
        for _ in range(arguments.repeats)
    ]
    for at, unit in enumerate(("seconds", "MB")):
        ours, theirs = ([pair[side][at] for pair in pairs] for side in (0, 1))
        ratios = sorted(round(a / b, 2) for a, b in zip(ours, theirs, strict=True))
        print(f"{unit}: cltune {median(ours):.1f}, plain {median(theirs):.1f}; ratios {ratios}")


if __name__ == "__main__":
    main()
