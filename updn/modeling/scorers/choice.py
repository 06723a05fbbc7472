"""The built-in scoring heads by name. A saved model carries only its own."""

from torch import nn

from updn.errors import UpdnError


def built_in_scorer(name: str) -> type[nn.Module]:
    if name == "Counterfactual":
        from updn.modeling.scorers.counterfactual import Counterfactual

        return Counterfactual
    if name == "Angular":
        from updn.modeling.scorers.angular import Angular

        return Angular
    if name == "YesOrNo":
        from updn.modeling.scorers.evidence import YesOrNo

        return YesOrNo
    raise UpdnError(f"This model's scoring head, {name}, is from a newer updn. Upgrade updn to open it.")
