#!/usr/bin/env bash
# Installs slidebench as a stranger would, with no extras, and uses it from another folder.
# With no argument it builds a wheel from this clone; or give any requirement, such as git+file:///path/to/clone.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$root/.venv/bin/python" -m venv env
[ $# -gt 0 ] || env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$root"
env/bin/pip install --quiet --no-compile "${1:-$(echo dist/*.whl)}"

cp -r "$root/docs/examples/my_models" .
env/bin/slidebench train -m --config-dir my_models aggregator=abmil,top_k 'fold=range(2)' trainer.max_epochs=2
env/bin/python -m slidebench evaluate 'methods=[mean,yottixel_100]'
grep -q ',top_k,' multirun/report/aggregator_tests.csv

names_extra() {
    local extra=$1 text
    shift
    if text=$(env/bin/slidebench "$@" 2>&1); then return 1; fi
    grep -F "pip install '.[$extra]'" <<< "$text"
}
names_extra extract extract slides=multirun/report/figures dataset.features=features
names_extra slurm train launcher=slurm
names_extra ray train launcher=ray fold=5
names_extra dashboard dashboard logger.entity=team
