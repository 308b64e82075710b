defaults:
  - common
  - _self_
  - dataset: trained
  - encoder: cached
  # Unless you type `methods`, those that the features do not allow or that exceed `max_seconds` are only listed.
  - methods: [titan, prism, madeleine, gigapath, mean, max, yottixel_5, yottixel_10, yottixel_20, yottixel_50, yottixel_100]
  # These two and `seed` are for methods that train an aggregator.
  - optimizer: adamw
  - trainer: default
  - experiment: null

baseline: null    # of the retrieval tests; default: titan if present, else mean
max_seconds: 600  # estimated work for each method, on two cores
barcode_device: cpu  # or cuda
seed: 0

hydra:
  help:
    header: |
      Score retrieval on a cohort, compare all finished runs, and write output_dir/report/index.html.

        slidebench evaluate
        slidebench evaluate 'methods=[]'
        slidebench evaluate dataset=custom dataset.table=slides.csv dataset.features=features 'methods=[mean,yottixel_100]'
