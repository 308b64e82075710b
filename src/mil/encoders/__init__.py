"""Pretrained models that turn tiles into features, and features into one vector. Each has a file in conf/encoder."""
