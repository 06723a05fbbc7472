"""One optimisation step: a model, its objective and its optimizer."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from updn.data.questions.loading import group_keys
from updn.data.questions.vocabulary import SoftTargets
from updn.devices import autocast, reuse_freed_memory
from updn.errors import UpdnError
from updn.inference.batches import Examples, dense_labels, to_device
from updn.inference.ranking import embed_wordings, inference
from updn.metrics.accuracy import categories
from updn.training.answer_tie import AnswerTie
from updn.training.objectives import OBJECTIVE_CLASSES, Objective, consistency_loss
from updn.training.recipes import Recipe


class _Loss(nn.Module):
    """The model and the objective as one module, so that processes share the gradients of both."""

    def __init__(self, model: Any, objective: Objective, consistency: float, tie: AnswerTie | None):
        super().__init__()
        self.tie = tie
        self.model, self.objective, self.consistency = model, objective, consistency

    def forward(self, labels: Tensor, types: Tensor, families: Tensor, **inputs: Tensor) -> Tensor:
        output = self._outputs(inputs)
        loss = self.objective(output, labels, types)
        return loss + self.consistency * consistency_loss(output.logits, families) if self.consistency else loss

    def _outputs(self, inputs: dict[str, Tensor]) -> Any:
        """The model's output. Where the objective needs them, `mismatched` has the logits for other images."""
        images = len(inputs["visual_feats"])
        if not self.objective.needs_mismatches or images == 1:
            return SimpleNamespace(**self.model(**inputs), mismatched=None)
        # Each question goes in twice, so that neither it nor any image is encoded a second time.
        text = {name: inputs.pop(name) for name in ("input_ids", "attention_mask", "question_embeds") if name in inputs}
        if self.model.separable and "input_ids" in text:
            text = {"question_embeds": self.model.embed_question(**text)}
        own = inputs.pop("image_index", torch.arange(images, device=self.model.device))
        index = torch.cat([own, (own + images // 2) % images])
        both = self.model(**{name: value.repeat(2, 1) for name, value in text.items()}, **inputs, image_index=index)
        matched = {name: value[: len(own)] for name, value in both.items()}
        return SimpleNamespace(**matched, mismatched=both.logits[len(own) :])


class Learner:
    def __init__(
        self,
        accelerator: Accelerator,
        model: Any,
        examples: Examples,
        targets: SoftTargets,
        recipe: Recipe,
        precision: str,
        objective: str = "bce",
        consistency: float = 0,
        answer_vectors: Tensor | None = None,
    ):
        reuse_freed_memory()
        self.accelerator, self.examples, self.targets = accelerator, examples, targets
        self.recipe, self.precision = recipe, precision
        self.model = model.to(accelerator.device).train()
        self.types = categories(examples.table["question_type"])[1]
        self.families = _families(examples) if consistency else np.arange(len(examples))
        self.embeddings = None  # A frozen encoder reads each distinct question once for the whole run.
        if model.frozen_encoder:
            self.embeddings = embed_wordings(model, examples, np.arange(examples.wordings), precision)

        first = np.zeros(1, np.int64)
        with inference(model, precision):
            sample = model(**examples.text(first), **examples.regions.gather(examples.image[first]))
        priors = torch.from_numpy(targets.mean_by(self.types))
        sizes = sample.question_embeds.shape[1], sample.pooler_output.shape[1]
        chosen = OBJECTIVE_CLASSES[objective](priors, list(model.config.id2label.values()), *sizes)
        tie = None if answer_vectors is None else AnswerTie(model.answer_layer, answer_vectors)
        self.loss = _Loss(model, chosen, consistency, tie).to(accelerator.device)
        self.optimizer = self._optimizer()
        self._prepared = accelerator.prepare(self.loss)

    def _optimizer(self) -> Any:
        self.parameters = [weight for weight in self.loss.parameters() if weight.requires_grad]
        pretrained = {id(weight) for weight in self.model.pretrained_parameters()}
        groups = [
            {"params": members, "full_rate": self.recipe.learning_rate * share}
            for is_pretrained, share in ((False, 1), (True, self.recipe.pretrained_rate))
            if (members := [weight for weight in self.parameters if (id(weight) in pretrained) == is_pretrained])
        ]
        if self.recipe.optimizer == "adamax":  # PyTorch has no fused Adamax.
            return torch.optim.Adamax(groups, weight_decay=self.recipe.weight_decay, foreach=True)
        return torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, fused=True)

    def batch(self, questions: np.ndarray) -> tuple[dict[str, Tensor], float]:
        """This process's part of a batch, and the weight that makes the parts average to the whole."""
        examples, device, processes = self.examples, self.examples.device, self.accelerator.num_processes
        part = np.array_split(questions, processes)[self.accelerator.process_index]
        weight = len(part) * processes / len(questions)
        part = part if len(part) else questions[:1]  # With no share, a process still joins in, at weight 0.
        if self.embeddings is None:
            inputs = examples.text(examples.wording[part])
        else:
            inputs = {"question_embeds": self.embeddings[to_device(examples.wording[part], device)]}
        inputs |= examples.regions.gather(examples.image[part])
        inputs |= {"types": to_device(self.types[part], device), "families": to_device(self.families[part], device)}
        return inputs | {"labels": dense_labels(self.targets, part, device)}, weight

    def step(self, inputs: dict[str, Tensor], weight: float, rate: float = 1) -> Tensor:
        """Update the weights and return the loss, without waiting for the device."""
        with autocast(self.examples.device, self.precision):
            loss = self._prepared(**inputs) * weight
        self.accelerator.backward(loss)
        norm = nn.utils.get_total_norm([weight.grad for weight in self.parameters if weight.grad is not None])
        if self.optimizer.defaults.get("fused") and norm.device.type in ("cpu", "cuda"):
            # The fused kernel divides by `grad_scale` as it goes, which saves clipping a pass of its own.
            self.optimizer.grad_scale = ((norm + 1e-6) / self.recipe.clip).clamp(min=1)
        else:
            nn.utils.clip_grads_with_norm_(self.parameters, self.recipe.clip, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["full_rate"] * rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach() + 0 * norm  # Not finite if either is not.

    def finish(self) -> None:
        """Leave the model an ordinary one."""
        if self.loss.tie is not None:
            self.loss.tie.fold(self.model.answer_layer)

    def state_dict(self) -> dict[str, Any]:
        weights = {name: weight.detach() for name, weight in self.loss.named_parameters() if weight.requires_grad}
        return {"weights": weights, "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loss.load_state_dict(state["weights"], strict=False)  # Frozen weights are not in a checkpoint.
        self.optimizer.load_state_dict(state["optimizer"])


def _families(examples: Examples) -> np.ndarray:
    """For each question, the first row of its group of rephrasings."""
    first: dict[Any, int] = {}
    families = np.array([first.setdefault(key or row, row) for row, key in enumerate(group_keys(examples.table))])
    if len(first) == len(families):
        raise UpdnError("--consistency needs rephrasings in the training split, and it has no groups of them.")
    return families
