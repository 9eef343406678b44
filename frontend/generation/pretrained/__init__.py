"""Language models of transformers, which are captured with a static cache."""
