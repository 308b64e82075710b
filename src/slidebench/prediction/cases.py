"""The slides to predict: their files, and their patients and labels where a table gives them."""

from pathlib import Path

import pandas as pd

from mil.cohort.cohort import Cohort
from mil.cohort.values import key
from mil.errors import InputError, bullets, count, listing
from mil.features.bags import with_files
from mil.features.folders import FeatureFolder, feature_files, subfolder
from mil.features.formats import FeatureFile, read_features, require_alike
from slidebench.config import Config, path, typed_overrides
from slidebench.inputs import Inputs
from slidebench.prediction.ensemble import Ensemble
from slidebench.prediction.exposure import known_patients

_AS_TRAINED = ("label", "time", "event", "censored")  # columns, unless they are typed


def cases(
    config: Config, ensemble: Ensemble, output_dir: Path
) -> tuple[pd.DataFrame, dict[str, FeatureFile]]:
    """A row per slide with its `digest`, and each slide's file. Every file has been checked against the models."""
    dataset, trained = config["dataset"], ensemble.runs[0].config
    root = path(config["features"] or dataset["features"], "features", "new_features")
    if typed := config["encoder"]["name"]:
        root = subfolder(root, typed)
    elif trained["encoder"]["name"] and (own := subfolder(root, trained["encoder"]["name"])).is_dir():
        root = own
    coords = None if dataset["coords"] is None else path(dataset["coords"], "dataset.coords", "patches")
    files = feature_files(root, coords)
    if dataset["table"] is None:
        patients = known_patients(ensemble)
        slides = pd.DataFrame(
            {"slide_id": list(files), "patient_id": [patients.get(name, name) for name in files]}
        )
    else:
        inputs = Inputs(output_dir)
        cohort = with_files(
            _listed(inputs, dataset, ensemble), FeatureFolder(root, coords), dataset["skip_missing"]
        )
        inputs.tell(cohort)
        slides = cohort.slides
    digests, problems = [], []
    for file in map(files.__getitem__, slides.slide_id):
        try:
            tiles, about = read_features(file)
            require_alike(file, tiles.features.shape[1], about.provenance, ensemble.facts)
            if ensemble.models[0].aggregator.needs_coords and tiles.coords is None:
                raise InputError(
                    f"{file} has no coordinates, which this model needs. Give their folder as dataset.coords."
                )
            digests.append(tiles.features_digest())
        except InputError as error:
            problems.append(error)
    if problems:
        raise InputError(
            f"{count(len(problems), 'feature file')} cannot be used with these runs:{bullets(problems, 10)}"
        )
    return slides.assign(digest=digests), files


def _listed(inputs: Inputs, dataset: Config, ensemble: Ensemble) -> Cohort:
    task, trained = ensemble.task, ensemble.runs[0].config["dataset"]
    typed = {override.partition("=")[0].removeprefix("dataset.") for override in typed_overrides(["dataset"])}
    dataset = dataset | {name: trained[name] for name in _AS_TRAINED if name not in typed}
    if dataset["label"] is None:
        return inputs.cohort(dataset, ())
    cohort = task.parse(inputs.cohort(dataset, task.columns))
    if "classes" not in task.state:
        return cohort
    # The model's own names, and the labels that were merged into them or dropped for training.
    names = {key(name): name for name in task.state["classes"]}
    renamed = {key(old): new and names.get(key(new)) for old, new in (trained["classes"] or {}).items()}
    names = renamed | names
    if unknown := sorted(label for label in cohort.slides.label.unique() if key(label) not in names):
        raise InputError(
            f"{dataset['table']} has the labels {listing(unknown)}, but the model knows"
            f" {listing(task.state['classes'])}. Rename them with dataset.classes, or keep the others with"
            " dataset.where."
        )
    cohort = cohort.with_slides(
        cohort.slides.assign(label=cohort.slides.label.map(lambda label: names[key(label)]))
    )
    return cohort.without(cohort.slides.label.isna(), "of classes that training left out")
