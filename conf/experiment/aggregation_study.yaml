# @package _global_
# The aggregation study's grid, with mean and max pooling as the floor. Values that you type replace these.
skip_unsuitable: true
hydra:
  sweeper:
    params:
      aggregator: abmil,abmil_fc,abmil_fc_big,varmil,clam_sb,clam_mb,dsmil,transmil,patchgcn,deepgraphconv,gtp,mean,max
      fold: range(20)
      seed: 0,2024
