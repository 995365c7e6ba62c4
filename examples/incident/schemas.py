from pydantic import BaseModel


class Report(BaseModel):
    cause: str
    fix: str
    resolved: bool
