"""The Markov-modulated marked Poisson process: its fit, and the hidden states that it implies."""
