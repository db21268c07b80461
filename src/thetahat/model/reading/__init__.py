"""Read a model's statements into its specification, from the names and kinds of the columns alone."""
