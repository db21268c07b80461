"""The model language as a tree. Text is parsed once, and nothing evaluates it."""
