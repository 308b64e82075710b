# @package _global_
# A first look: the baseline and the cheapest aggregators on five folds.
hydra:
  sweeper:
    params:
      aggregator: abmil,clam_sb,dsmil,mean,max
      fold: range(5)
