import os

import hypothesis
import numpy as np
import pytest
from helpers import make_cohort

# Tests run side by side, and never use a developer's W&B account.
os.environ.update(OMP_NUM_THREADS="1", NETRC=os.devnull)
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def cohort(tmp_path):
    """The table of a small cohort that has been written to `tmp_path`."""
    return make_cohort(tmp_path)


@pytest.fixture
def data(cohort, tmp_path):
    """That cohort's slides, bags and roles, as `fit` takes them."""
    from mil.cohort.source import Source
    from mil.features.bags import open_cache, pack
    from mil.features.folders import FeatureFolder

    slides = Source(tmp_path / "slides.csv").load(("label", "time", "event")).slides
    bags = pack(slides.slide_id, FeatureFolder(tmp_path / "features"), *open_cache(tmp_path))
    return slides, bags, np.where(slides.patient_id < "patient016", "train", "test")
