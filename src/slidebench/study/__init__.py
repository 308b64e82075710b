"""A retrieval study: the chosen methods, on the slides that all of them have."""
