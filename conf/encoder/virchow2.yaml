# Virchow2 (gated).
defaults:
  - virchow
  - _self_

name: virchow2
licence: CC BY-NC-ND 4.0
saw_tcga: false
hub: paige-ai/Virchow2
options: {reg_tokens: 4}
