# For commands that read a cohort. A file in dataset/ sets only the keys that differ from these.
defaults:
  - output
  - _self_

dataset:
  name: null                 # default: from the table, the filter and the label
  table: null                # CSV, TSV or .xlsx
  features: null             # folder with a feature file per slide
  coords: null               # folder of coordinate files, if they are kept apart
  sheet: null                # of a workbook
  slide_table: null          # maps slides to patients, if `table` has a row per patient
  slide_table_patient: null  # its patient column, if named differently
  slide: slide_id
  patient: patient_id        # null: each slide is its own patient
  label: diagnosis
  organ: organ
  site: site
  time: survival_months
  event: event
  censored: null             # a column in which 1 means censored, in place of `event`
  where: null                # such as {organ:breast,diagnosis:[IDC,ILC]}
  classes: null              # such as {MSI-H:MSI,MSI-L:MSS}; a null value drops the class
  skip_missing: false        # leave out slides that have no feature file
  synthetic: false           # results are labelled, and never ranked with real ones

cluster:
  max_jobs: 500    # the most jobs given to Slurm or Ray; each then does several runs
  runs_per_gpu: 4  # training runs that share one GPU
  stage: null      # a folder on each node's own disk for a copy of the packed features, such as $TMPDIR
