"""One optimisation step, the same on every device: row numbers in, the loss out. On a GPU it is a CUDA graph."""

import logging
import math
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from updn.errors import brief
from updn.factory.fine_tuning import assign_weight
from updn.factory.plugins import class_error
from updn.inference.shortcuts import computing, device_optimizations
from updn.modeling.base import VqaModel
from updn.training.feed import Feed, Part
from updn.training.objectives.base import Batch, Objective
from updn.training.recipes import Recipe

logger = logging.getLogger(__name__)

COMPILE_FROM = 20_000  # Steps. Compiling takes about 10 s, and saves about half a millisecond in each.
_WARM_UP_STEPS = 3
_TIE_GAIN = 6  # How fast the shared term learns, against an answer's own row.
_FIRST_SCALE = 2.0**10  # Of the loss in fp16.
_SCALE_GROWTH = 2 ** (1 / 1000)  # It doubles in 1,000 good steps.


class AnswerTie(nn.Module):
    """Ties the classifier to the answers' word vectors, so that a rare answer learns from similar ones.

    It adds `vectors @ projection` to the weight of the answer layer, as a separate term until it is folded in.
    """

    vectors: Tensor

    def __init__(self, layer: nn.Linear, vectors: Tensor):
        super().__init__()
        known = vectors.any(1, keepdim=True)
        centred = (vectors - vectors.sum(0) / known.sum().clamp(min=1)) * known
        self.register_buffer("vectors", _TIE_GAIN * nn.functional.normalize(centred), persistent=False)
        self.projection = nn.Parameter(torch.zeros(vectors.shape[1], layer.weight.shape[1]))
        self._hook = layer.register_forward_hook(lambda _, inputs, logits: logits + self(inputs[0]))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden @ self.projection.T @ self.vectors.T

    @torch.no_grad()
    def fold(self, layer: nn.Linear) -> None:
        self._hook.remove()
        assign_weight(layer, layer.weight + self.vectors @ self.projection)


class Loss(nn.Module):
    """The model and the objective as one module, so that processes share the gradients of both."""

    def __init__(self, model: VqaModel, objective: Objective, tie: AnswerTie | None = None):
        super().__init__()
        self.tie = tie
        self.model = model
        self.objective = objective

    def forward(self, batch: Batch) -> Tensor:
        """The sum of the real questions' losses."""
        each = self.objective(self.model, batch)
        if getattr(each, "shape", None) != batch.real.shape:
            found = tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__
            raise class_error(type(self.objective), f"must return the loss of each question, (batch,), not {found}.")
        if not each.requires_grad:
            raise class_error(type(self.objective), "returns a loss that has no gradient.")
        return each.float().where(batch.real, 0).sum()


class Updater:
    """The optimizer, with its schedule, clipping and, in fp16, loss scaling."""

    def __init__(self, module: Loss, recipe: Recipe, fp16: bool):
        self.module = module
        self.weights: list[Tensor] = [weight for weight in module.parameters() if weight.requires_grad]
        self.clip = recipe.clip
        self.fp16 = fp16
        self._unclipped = set(module.objective.unclipped(module.model))
        device = self.weights[0].device
        self.scale = torch.tensor(_FIRST_SCALE if fp16 else 1.0, device=device)
        on_gpu = device.type == "cuda"
        slow = set(module.model.pretrained_parameters())
        groups: list[dict[str, Any]] = []
        for is_slow, share in (False, 1), (True, recipe.pretrained_rate):
            members = [weight for weight in self.weights if (weight in slow) == is_slow]
            if members:
                rate = torch.zeros((), device=device) if on_gpu else 0.0  # A graph reads the rate from the device.
                groups.append({"params": members, "full_rate": recipe.learning_rate * share, "lr": rate})
        options: dict[str, Any] = {"weight_decay": recipe.weight_decay, "capturable": on_gpu}
        self.fused = recipe.optimizer == "adamw" and device.type in ("cpu", "cuda")
        kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adamax  # PyTorch has no fused Adamax.
        options["fused" if self.fused else "foreach"] = device.type != "mps"
        self.optimizer: Any = kind(groups, **options)

    def set_rate(self, share: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["full_rate"] * share)
            else:
                group["lr"] = group["full_rate"] * share

    def __call__(self, loss: Tensor) -> Tensor:
        """Update the weights. Returns the loss, made NaN if training can't go on."""
        (loss * self.scale).backward()
        grads = {weight: weight.grad for weight in self.weights if weight.grad is not None}
        norm = nn.utils.get_total_norm([grad for weight, grad in grads.items() if weight not in self._unclipped])
        excess = ((norm / self.scale + 1e-6) / self.clip).clamp(min=1)
        for weight in self._unclipped & grads.keys():
            grads[weight].mul_(excess)
        overflowed = ~norm.isfinite()
        if self.fused:  # The kernel divides as it goes, and changes nothing in a step that overflowed.
            self.optimizer.grad_scale, self.optimizer.found_inf = excess * self.scale, overflowed.float()
        else:
            for grad in grads.values():
                grad.div_(excess * self.scale).nan_to_num_(0, 0, 0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.fp16:  # An overflow only lowers the scale, for as long as that can help.
            self.scale.copy_(torch.where(overflowed, self.scale / 2, self.scale * _SCALE_GROWTH))
            overflowed = self.scale < 2.0**-10
        return loss.detach().masked_fill(overflowed, torch.nan)

    def tensors(self) -> list[Tensor]:
        """All that a step changes."""
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [*self.weights, *self.module.buffers(), self.scale, *moments]

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint holds, besides the progress."""
        frozen = {name for name, weight in self.module.named_parameters() if not weight.requires_grad}
        weights = {name: value for name, value in self.module.state_dict().items() if name not in frozen}
        return {"weights": weights, "optimizer": {"state": self.optimizer.state_dict()["state"]}, "scale": self.scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]["state"]})
        self.scale.copy_(state.get("scale", self.scale))


class Step:
    """Everything that changes between steps is a tensor that is filled in place, so a CUDA graph can replay it."""

    def __init__(self, accelerator: Accelerator, loss: Loss, feed: Feed, recipe: Recipe, precision: str, seed: int):
        self.accelerator = accelerator
        self.feed = feed
        self.recipe = recipe
        self.precision = precision
        self.seed = seed
        self.device = feed.device
        self.loss = loss.to(feed.device).train()
        self.per_epoch = math.ceil(len(feed.examples) / recipe.batch_size)
        self.count = self.per_epoch * recipe.epochs
        self.updater = Updater(loss, recipe, precision == "fp16")
        self._shared = (
            accelerator.prepare_model(loss, device_placement=False) if accelerator.num_processes > 1 else loss
        )
        self._rows = torch.zeros(recipe.batch_size, dtype=torch.long, device=self.device)
        self._progress = torch.zeros((), device=self.device)
        self._graphs: dict[Hashable, Callable[[], Tensor]] = {}  # That of the present phase.
        self.graphed = self.device.type == "cuda"
        if self.graphed and accelerator.num_processes > 1:
            self._go_eager("there are several processes")
        elif self.graphed and feed.examples.regions.resident is None:
            self._go_eager("the store is too large for the GPU, and is streamed to it")

    def _go_eager(self, reason: str) -> None:
        logger.info("Training without a CUDA graph, which is slower: %s.", reason)
        self.graphed = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """The context in which to take steps."""
        with device_optimizations(self.loss, self.device, shortcuts=not self.feed.fixed):
            try:
                yield
            finally:
                self._graphs.clear()

    def __call__(self, part: Part, number: int) -> Tensor:
        """Take step `number`, counted from 0, and return the batch's mean loss without waiting for the device."""
        phase = self.loss.objective.phase(number / self.count)
        self._progress.fill_(number / self.count)
        self.updater.set_rate(self.recipe.rate_at(number, self.count))
        if self.graphed:
            self._rows.copy_(part.rows)
            if phase not in self._graphs:
                self._capture(phase)
        self._seed(number)
        return self._graphs[phase]() if self.graphed else self._work(part.rows, part.inputs, phase, part.whole)

    def _work(self, rows: Tensor, gathered: dict[str, Tensor], phase: Hashable, whole: int | None = None) -> Tensor:
        batch = self.feed.batch(rows, gathered, self._progress, phase)
        with computing(self.device, self.precision, shortcuts=not self.feed.fixed):
            total = self._shared(batch)
        # Processes average their gradients, so each divides by its fair share of the batch.
        return self.updater(total / (batch.real.sum() if whole is None else whole / self.accelerator.num_processes))

    def _capture(self, phase: Hashable) -> None:
        self._graphs.clear()
        model = self.loss.model
        failure = ""
        recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())  # Those can't be compiled.
        compiled: Any = getattr(model, "head", model) if recurrent else model
        for compiling in (True, False) if self.count >= COMPILE_FROM else (False,):
            with undone(self.updater.tensors), ExitStack() as stack:
                if compiling:  # Only while capturing: a replay runs no Python, and scoring has other shapes.
                    torch.compiler.reset()
                    forward = torch.compile(compiled.forward, dynamic=False)
                    stack.enter_context(patch.object(compiled, "forward", forward))
                try:
                    self._graphs[phase] = capture(lambda: self._work(self._rows, {}, phase))
                    return
                except Exception as error:  # If it is a fault of the step itself, the eager step raises it again.
                    self.updater.optimizer.zero_grad()
                    failure = brief(error)
        self._go_eager(f"the step could not be captured ({failure})")

    def _seed(self, number: int) -> None:
        """Randomness depends on the step alone, so a resumed run draws what an unbroken one would."""
        value = int(np.random.SeedSequence([self.seed, number, self.accelerator.process_index]).generate_state(1)[0])
        torch.default_generator.manual_seed(value)
        if self.device.type in ("cuda", "mps"):
            torch.get_device_module(self.device).manual_seed(value)


@contextmanager
def undone(tensors: Callable[[], list[Tensor]]) -> Iterator[None]:
    """Put `tensors` back as they were, in place. Those that are new, as an optimizer's are at first, become zero."""
    before = {tensor: tensor.detach().to("cpu", copy=True) for tensor in tensors()}
    try:
        yield
    finally:
        with torch.no_grad():
            for tensor in tensors():
                if tensor in before:
                    tensor.copy_(before[tensor])
                else:
                    tensor.zero_()


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A function that replays `work` and returns its result. Warming up really runs `work`, which the caller undoes."""
    main = torch.cuda.current_stream()
    side = torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_STEPS):
                work()
            with _no_waiting():  # A step that reads a value fails here, which is safer than inside a capture.
                work()
    finally:
        main.wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    random_state = generator.clone_state()
    try:
        with torch.cuda.graph(graph):
            result = work()
    except Exception:  # A capture that breaks off leaves its stream current, and the generator unusable.
        torch.cuda.set_stream(main)
        generator.graphsafe_set_state(random_state)
        raise

    def replay() -> Tensor:
        graph.replay()
        return result.clone()

    return replay


@contextmanager
def _no_waiting() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # It calls itself a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
