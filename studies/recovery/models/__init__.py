"""The models of the study, with a module for each field. Each public function simulates one `Problem`."""
