"""Finding similar slides, and scoring how well that works."""
