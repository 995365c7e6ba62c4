"""The stylesheet, the script and the icon. Their URLs carry a hash, so browsers may keep them for ever."""

import hashlib
from importlib.resources import files

from fastapi import APIRouter, Response

from tarry.errors import not_found

router = APIRouter()

_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_CONTENT = {name: (files(__package__) / "static" / name).read_bytes() for name in _TYPES}
PATHS = {name: f"/static/{name}?v={hashlib.sha256(data).hexdigest()[:12]}" for name, data in _CONTENT.items()}


@router.get("/static/{name}")
async def get_asset(name: str, v: str = "") -> Response:
    if name not in _CONTENT:
        raise not_found("file", name)
    # In a rolling deploy, this server may be asked for another release's file.
    keep = "public, max-age=31536000, immutable" if PATHS[name].endswith(f"={v}") else "no-store"
    headers = {"Cache-Control": keep, "X-Content-Type-Options": "nosniff"}
    return Response(_CONTENT[name], 200, headers, _TYPES[name])
