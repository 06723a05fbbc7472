from .collator import VqaCollator as VqaCollator
from .recipes import Recipe as Recipe
from .settings import Settings as Settings
