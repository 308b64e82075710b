_target_: top_k.TopK
k: 8
