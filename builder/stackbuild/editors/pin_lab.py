"""Renews lab.json, the JupyterLab that every stack gets: python -m stackbuild.editors.pin_lab"""

import json
from dataclasses import asdict

from stackbuild.base.files import write_atomically
from stackbuild.base.settings import load_settings
from stackbuild.editors.lab import PINS, PYTHON
from stackbuild.net.client import Client
from stackbuild.resolve.solvers import Solvers

_SPECS = (f"python {PYTHON}.*", "jupyterlab 4.*", "jupyterlab_widgets")

if __name__ == "__main__":
    with Solvers(Client(load_settings())) as solvers:
        files = solvers.conda.solve(_SPECS)
    lines = ",\n".join(f"  {json.dumps(asdict(file))}" for file in files)
    write_atomically(PINS, f"[\n{lines}\n]\n".encode())
