defaults:
  - common
  - _self_
  - dataset: demo
  - encoder: cached
  - task: classification

hydra:
  help:
    header: |
      Describe a cohort, and run the validation that train and evaluate run.

        slidebench check dataset=custom dataset.table=slides.csv dataset.features=features
