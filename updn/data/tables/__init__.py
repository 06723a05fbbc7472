"""Question files of every layout, their splits and their vocabularies."""
