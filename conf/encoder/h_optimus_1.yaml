# H-optimus-1 (gated).
defaults:
  - h_optimus_0
  - _self_

name: h_optimus_1
licence: CC BY-NC-ND 4.0
saw_tcga: false
hub: bioptimus/H-optimus-1
