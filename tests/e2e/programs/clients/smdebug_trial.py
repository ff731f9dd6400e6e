"""Reads a trial back with smdebug: `smdebug_trial.py URI`."""

import json
import sys

from smdebug.trials import create_trial

trial = create_trial(sys.argv[1])
(name,) = trial.tensor_names(collection="losses")
found = {
    "ended": trial.loaded_all_steps,
    "losses": {step: value.item() for step, value in trial.tensor(name).values().items()},
    "weight": trial.tensor("Linear_weight").value(0).shape,
}
print(json.dumps(found))
