"""A chunked hypernetwork (von Oswald et al., 2020), as functions of its parameters.

One MLP maps [task embedding, chunk embedding k] to chunk k of the generated weights. Its linear last
layer is the matrix "output", (hidden + 1, chunk), whose last row is the bias.
"""

from dataclasses import dataclass
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.models.network import HEAD, Tensors

# Of generated chunks for each row of the last layer. Fewer are cheaper to generate than its Gram matrices.
_ROWS_WORTH_A_GRAM = 1.5


@dataclass(frozen=True)
class Hypernetwork:
    shapes: dict[str, tuple[int, ...]]
    chunk: int
    hidden: tuple[int, ...]
    activation: str

    @property
    def generated(self) -> int:
        return sum(prod(shape) for shape in self.shapes.values())

    @property
    def chunks(self) -> int:
        return -(-self.generated // self.chunk)

    def initial(self, task_embedding: int, chunk_embedding: int) -> Tensors:
        """Xavier-uniform matrices, zero biases and normal chunk embeddings."""
        params = {"chunks": torch.randn(self.chunks, chunk_embedding)}
        width = task_embedding + chunk_embedding
        for layer, size in enumerate(self.hidden):
            params[f"hidden.{layer}.weight"] = nn.init.xavier_uniform_(torch.empty(size, width))
            params[f"hidden.{layer}.bias"] = torch.zeros(size)
            width = size
        params["output"] = F.pad(nn.init.xavier_uniform_(torch.empty(width, self.chunk)), (0, 0, 0, 1))
        return params

    def encode(self, params: Tensors, embeddings: Tensor) -> Tensor:
        """The last hidden layer, (tasks, chunks, hidden), for embeddings (tasks, d)."""
        tasks = embeddings[:, None].expand(-1, self.chunks, -1)
        hidden = torch.cat([tasks, params["chunks"].expand(len(embeddings), -1, -1)], dim=-1)
        for layer in range(len(self.hidden)):
            hidden = F.linear(hidden, params[f"hidden.{layer}.weight"], params[f"hidden.{layer}.bias"])
            hidden = F.elu(hidden) if self.activation == "elu" else F.relu(hidden)
        return hidden

    def generate(self, params: Tensors, embedding: Tensor) -> Tensors:
        flat = (self._affine_input(params, embedding[None])[0] @ params["output"]).flatten()
        sizes = [prod(shape) for shape in self.shapes.values()]
        pieces = flat.split([*sizes, len(flat) - self.generated])[:-1]
        return {
            name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def anchor(self, params: Tensors, embeddings: Tensor, heads: list[slice] | None) -> Tensors:
        """What `drift` compares with. Given `heads`, each task keeps only its own rows of the head."""
        head_weight, head_bias = (prod(self.shapes[name]) for name in HEAD)
        head_start = self.generated - head_weight - head_bias
        whole = (self.generated if heads is None else head_start) // self.chunk
        if len(embeddings) * whole < _ROWS_WORTH_A_GRAM * len(params["output"]):
            whole = 0
        offset = whole * self.chunk
        counted = embeddings.new_zeros(len(embeddings), self.chunks * self.chunk - offset)
        counted[:, : (self.generated if heads is None else head_start) - offset] = 1
        for row, head in zip(counted, heads or [], strict=False):
            weight, bias = row[head_start - offset : self.generated - offset].split([head_weight, head_bias])
            weight.view(head_bias, -1)[head] = 1
            bias[head] = 1
        inputs, output = self._affine_input(params, embeddings), params["output"]
        counted = counted.view(len(embeddings), self.chunks - whole, self.chunk)
        tail = {"embeddings": embeddings, "tail": inputs[:, whole:] @ output * counted, "counted": counted}
        if not whole:
            return tail
        return tail | {
            "inputs": inputs[:, :whole].flatten(0, 1),
            "output": output.clone(),
            "gram": output @ output.T,
        }

    def drift(self, params: Tensors, anchor: Tensors) -> Tensor:
        """Squared change of the generated weights since `anchor`: summed over weights, mean over tasks.

        With inputs A and last layer V, the change is ΔA·V* + A·ΔV. Its norm needs only Gram matrices of
        the hidden size, so no old task's weights are generated. Working on the differences keeps float32
        from cancelling. The last chunks, of which only a part counts, are computed directly, and so
        are all where they are few.
        """
        inputs, output = self._affine_input(params, anchor["embeddings"]), params["output"]
        tail_chunks = anchor["tail"].shape[1]
        whole, tail = inputs.split([self.chunks - tail_chunks, tail_chunks], dim=1)
        # Flattened, as a stack would otherwise copy the last layer for each task.
        generated = (tail.flatten(0, 1) @ output).view_as(anchor["tail"])
        total = torch.addcmul(anchor["tail"], generated, anchor["counted"], value=-1).square().sum()
        if tail_chunks == self.chunks:
            return total / len(inputs)
        whole = whole.flatten(0, 1)
        moved, changed = whole - anchor["inputs"], output - anchor["output"]
        # `changed` comes first, or its gradient would be transposed.
        across = torch.add(moved @ anchor["gram"], whole @ (changed @ anchor["output"].T), alpha=2)
        total = total + torch.addcmul(across * moved, whole @ (changed @ changed.T), whole).sum()
        return total / len(inputs)

    def _affine_input(self, params: Tensors, embeddings: Tensor) -> Tensor:
        return F.pad(self.encode(params, embeddings), (0, 1), value=1.0)
