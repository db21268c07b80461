"""Models from many fields, written from the manual alone, with no knowledge of the search for optima."""
