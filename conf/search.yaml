defaults:
  - common
  - encoding
  - _self_
  - dataset: custom
  - encoder: cached

index: null    # the archive's file
query: null    # a feature file or a scanned slide, or a folder of either
method: null   # default: the archive's first
k: 5
organ: null    # search only this one
exclude: null  # patient or site: leave out the query's own, for a slide that the archive holds
patient: null  # leave out this patient
site: null     # leave out this hospital

hydra:
  help:
    header: |
      Find each query's nearest cases, and write output_dir/matches.csv and matches.html.

        slidebench search index=archive.idx query=new_slide.h5 k=5 output_dir=found
