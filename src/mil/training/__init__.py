"""The Lightning module and what it needs to train one model."""
