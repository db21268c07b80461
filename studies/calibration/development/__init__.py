"""Posteriors of 3 to 500 parameters, with a module for each topic. Each public function simulates one `Sample`."""
