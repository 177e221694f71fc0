"""Runs each `check_` function of a job, and leaves what came of it in `out/`."""

import json
import os
import traceback


def run(namespace):
    outcomes = {}
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            try:
                outcomes[name] = {"result": check()}
            except BaseException:
                outcomes[name] = {"error": traceback.format_exc()}
    with open(f"out/{os.environ.get('RANK', 0)}.json", "w") as file:
        json.dump(outcomes, file)
