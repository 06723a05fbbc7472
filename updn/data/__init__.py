"""Question readers, vocabularies, splits and the feature store."""
