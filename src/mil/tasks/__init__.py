"""What is predicted: targets, loss and scores. Importing a task does not import torch."""
