import os

import hypothesis

# Tests run side by side, and never use a developer's W&B account.
os.environ.update(OMP_NUM_THREADS="1", NETRC=os.devnull)
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("quick")
