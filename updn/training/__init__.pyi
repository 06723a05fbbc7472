from .arguments import Settings as Settings
from .feed import VqaCollator as VqaCollator
from .objectives.base import Batch as Batch
from .objectives.base import Objective as Objective
from .objectives.base import TrainingSet as TrainingSet
from .objectives.base import bce as bce
from .objectives.base import cross_entropy as cross_entropy
from .recipes import Recipe as Recipe
