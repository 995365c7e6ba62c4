"""Stands in for a CI server: finishes each waiting build, and tells Tarry."""

import json
from pathlib import Path

import httpx2

for path in Path("builds").glob("*.json"):
    job = json.loads(path.read_text())
    httpx2.post(job["callback"], json={"deployed": job["version"]}).raise_for_status()
    path.rename(path.with_suffix(".done"))
    print(f"Deployed {job['service']} {job['version']}.")
