"""CF-VQA (Niu et al. 2021), with sum fusion: learn the question's direct effect, and subtract it when answering."""

from torch import Tensor, nn

from updn.modeling.base import VqaModel
from updn.modeling.scorers import Counterfactual, fuse
from updn.training.batch import Batch
from updn.training.objectives.base import Objective, TrainingSet, cross_entropy


class CfVqa(Objective):
    width: int = 1024
    kind_weight: float = 1.0
    starting_bias = "zero"
    estimates_accuracy = False

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        model.add_scorer(Counterfactual, question_size=data.question_size, width=self.width)
        self.question, self.image = (nn.Linear(len(data.answers), len(data.answers)) for _ in range(2))

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        output, shares, blocked = model(**batch.inputs), batch.shares, model.scorer.blocked
        from_question, from_image = model.scorer.guesses(output.question_embeds, batch.parts)
        total = fuse(output.logits + from_question + from_image)
        loss = cross_entropy(total, shares)
        loss = (
            loss + cross_entropy(self.question(from_question), shares) + cross_entropy(self.image(from_image), shares)
        )
        loss = loss + cross_entropy(fuse(from_question.detach() + 2 * blocked), total.detach().softmax(1))
        return loss + self.kind_weight * batch.kind_loss(total - fuse(from_question + 2 * blocked.detach()))
