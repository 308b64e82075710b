import os

import hypothesis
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
