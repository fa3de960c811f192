"""One run: the protocols, one episode, and its score."""
