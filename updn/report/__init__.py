"""The page that presents a comparison."""
