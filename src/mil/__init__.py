"""Multiple-instance learning on whole slides: cohorts, features, aggregators and training."""
