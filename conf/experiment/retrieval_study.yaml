# @package _global_
# The retrieval study's ten pipelines and ours: every one that the features allow, whatever it costs.
defaults:
  - override /methods: [titan, prism, madeleine, gigapath, abmil, yottixel_5, yottixel_10, yottixel_20, yottixel_50, yottixel_100, mean, max, fusion, per_organ, cross_site]

max_seconds: null
