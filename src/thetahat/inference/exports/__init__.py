"""A fit as an object of another library."""
