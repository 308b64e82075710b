# What every command shares. A file in dataset/ sets only the keys that differ from these.
defaults:
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none
  - _self_

output_dir: multirun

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

hydra:
  output_subdir: null
  run:
    dir: ${output_dir}/logs
  sweep:
    dir: ${output_dir}/logs
    subdir: .
  help:
    template: |
      ${hydra.help.header}
      Settings are typed as key=value. Choices:

      $APP_CONFIG_GROUPS
      Defaults:

      $CONFIG
      --config-dir FOLDER adds your own YAML files; --cfg job prints the settings and stops.
