# A seeded synthetic cohort, generated under output_dir/cache on first use.
synthetic: true
generate:
  patients: 100
  tiles: 36
  width: 48
  seed: 0
