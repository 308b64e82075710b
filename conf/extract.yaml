defaults:
  - common
  - encoding
  - _self_
  - dataset: custom
  - encoder: resnet50

slides: null  # a folder of slides, or one

hydra:
  help:
    header: |
      Cut slides into tiles and encode them, into dataset.features/<encoder>. Finished slides are skipped.

        slidebench extract slides=scans encoder=resnet50 dataset.features=features
