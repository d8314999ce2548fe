"""Prints the oldest version that pyproject.toml allows of each dependency, as pip's constraints."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if not (bound := re.fullmatch(r"([\w-]+)(\[.*\])?>=([\d.]+)", requirement)):
            raise SystemExit(f"{requirement} needs a lower bound")
        name = "xgboost-cpu" if bound[1] == "xgboost" else bound[1]  # as in the group `test`
        print(f"{name}=={bound[3]}")
