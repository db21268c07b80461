"""Effects whose levels depend on each other: hidden states along a time, and Gaussian processes over inputs."""
