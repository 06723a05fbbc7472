"""The question encoders, one file each."""
