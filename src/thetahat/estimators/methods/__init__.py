"""One method of estimation a file, and the parts that several of them share."""
