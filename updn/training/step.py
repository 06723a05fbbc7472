"""One optimisation step, the same on every device: row numbers in, the loss out."""

import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from updn.errors import brief
from updn.factory.plugins import load_plugin
from updn.inference.shortcuts import computing, replaced, suited
from updn.modeling.base import VqaModel
from updn.training.answer_tie import AnswerTie
from updn.training.batch import Batch
from updn.training.cuda_graphs import capture, undone
from updn.training.feed import Feed, Part
from updn.training.objectives.base import Objective
from updn.training.optimizer import Updater
from updn.training.recipes import Recipe

logger = logging.getLogger(__name__)

COMPILE_FROM = 20_000  # Steps. Compiling takes about 10 s, and saves about half a millisecond in each.


class Loss(nn.Module):
    """The model and the objective as one module, so that processes share the gradients of both."""

    def __init__(self, model: VqaModel, objective: Objective, tie: AnswerTie | None = None):
        super().__init__()
        self.tie, self.model, self.objective = tie, model, objective

    def forward(self, batch: Batch) -> Tensor:
        """The sum of the real questions' losses."""
        each = self.objective(self.model, batch)
        if getattr(each, "shape", None) != batch.real.shape:
            found = tuple(each.shape) if isinstance(each, Tensor) else type(each).__name__
            raise load_plugin(type(self.objective)).error(
                f"must return the loss of each question, (batch,), not {found}."
            )
        if not each.requires_grad:
            raise load_plugin(type(self.objective)).error("returns a loss that has no gradient.")
        return each.float().where(batch.real, 0).sum()


class Step:
    """Everything that changes between steps is a tensor that is filled in place, so a CUDA graph can replay it."""

    def __init__(self, accelerator: Accelerator, loss: Loss, feed: Feed, recipe: Recipe, precision: str, seed: int):
        self.accelerator, self.feed, self.recipe, self.precision, self.seed = accelerator, feed, recipe, precision, seed
        self.device, self.loss = feed.device, loss.to(feed.device).train()
        self.per_epoch = -(-len(feed.examples) // recipe.batch_size)
        self.count = self.per_epoch * recipe.epochs
        weights: list[Tensor] = [weight for weight in loss.parameters() if weight.requires_grad]
        unclipped = loss.objective.unclipped(loss.model)
        self.updater = Updater(weights, loss.model.pretrained_parameters(), unclipped, recipe, precision == "fp16")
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
        with suited(self.loss, self.device, shortcuts=not self.feed.fixed):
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
        model, failure = self.loss.model, ""
        recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())  # Those can't be compiled.
        compiled: Any = getattr(model, "head", model) if recurrent else model
        for compiling in [True] * (self.count >= COMPILE_FROM) + [False]:
            with ExitStack() as stack:
                stack.enter_context(
                    undone(lambda: [*self.updater.weights, *self.loss.buffers(), *self.updater.tensors()])
                )
                if compiling:  # Only while capturing: a replay runs no Python, and scoring has other shapes.
                    torch.compiler.reset()
                    stack.enter_context(replaced(compiled, "forward", torch.compile(compiled.forward, dynamic=False)))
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

    def state_dict(self) -> dict[str, Any]:
        frozen = {name for name, weight in self.loss.named_parameters() if not weight.requires_grad}
        weights = {name: value for name, value in self.loss.state_dict().items() if name not in frozen}
        return {"weights": weights} | self.updater.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss.load_state_dict(state["weights"], strict=False)
        self.updater.load_state_dict(state)
