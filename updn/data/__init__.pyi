from .changing_priors import split_changing_priors as split_changing_priors
from .features.building import build_features as build_features
from .features.store import FeatureStore as FeatureStore
from .tables.loading import load_questions as load_questions
