"""Aggregators turn a bag of tile features into a prediction. Each has a file in conf/aggregator."""
