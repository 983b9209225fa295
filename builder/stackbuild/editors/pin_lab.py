"""Renews lab.json, the JupyterLab that every stack gets: python -m stackbuild.editors.pin_lab"""

import json
from dataclasses import asdict

from stackbuild.base.files import write_atomically
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.editors.lab import PINS, PYTHON
from stackbuild.net.client import Client
from stackbuild.net.mirrors import load_mirrors
from stackbuild.resolve.conda.repodata import open_repodata
from stackbuild.resolve.conda.solver import CondaSolver

_SPECS = (f"python {PYTHON}.*", "jupyterlab 4.*", "jupyterlab_widgets")

if __name__ == "__main__":
    with open_repodata(Client(load_settings()), load_mirrors(), Reporter()) as repodata:
        files = CondaSolver(repodata).stack(_SPECS, cuda=None, limits=(), keep=())
    lines = ",\n".join(f"  {json.dumps(asdict(file))}" for file in files)
    write_atomically(PINS, f"[\n{lines}\n]\n".encode())
