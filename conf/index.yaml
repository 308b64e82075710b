defaults:
  - common
  - _self_
  - dataset: custom
  - encoder: cached
  - methods: [mean]
  - optimizer: adamw
  - trainer: default

index: null  # the archive's file
remove: []   # slide ids
seed: 0      # this, optimizer and trainer are for methods that train an aggregator

hydra:
  help:
    header: |
      Make an archive of a cohort's slides, add more to it, or remove some.

        slidebench index dataset.table=slides.csv dataset.features=features 'methods=[yottixel_100]' index=archive.idx
        slidebench index index=archive.idx 'remove=[slide_1,slide_2]'
