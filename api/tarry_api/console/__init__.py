"""The web console: pages made on the server, which work with no script and load nothing from outside."""

from fastapi import APIRouter

from tarry_api.console import assets, inbox, interactions, runs, sign_in, stream

router = APIRouter(include_in_schema=False)
for _module in (inbox, interactions, runs, stream, sign_in, assets):
    router.include_router(_module.router)
