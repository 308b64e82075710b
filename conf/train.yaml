defaults:
  - common
  - _self_
  - dataset: demo
  - encoder: cached
  - aggregator: abmil
  - split: mccv
  - optimizer: adamw
  - trainer: default
  - task: classification
  - experiment: null
  - override hydra/sweeper: planned

fold: 0                 # or tune
seed: 0
tuned: false            # use each aggregator's best setting among its finished fold=tune runs
skip_unsuitable: false  # leave out aggregators that need coordinates which the features lack
purpose: benchmark      # only benchmark runs are compared; evaluate trains some for retrieval

hydra:
  help:
    header: |
      Train aggregators on every combination of the values given. Finished runs are skipped.

        slidebench train -m aggregator=abmil,mean 'fold=range(20)' seed=0,2024
        slidebench train -m dataset=custom dataset.table=slides.csv dataset.features=features 'fold=range(20)'
