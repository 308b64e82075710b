# @package _global_
defaults:
  - override /hydra/launcher: ray
