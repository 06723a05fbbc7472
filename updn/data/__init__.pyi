from .changing_priors import split_changing_priors as split_changing_priors
from .features import build_features as build_features
from .questions import load_questions as load_questions
from .store import FeatureStore as FeatureStore
