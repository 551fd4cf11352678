"""The operations that wait for approval."""

from fastapi import APIRouter

from cortex.store.permits import Permits
from cortex.web.state import ChosenProject

router = APIRouter()


@router.post("/ui/permits/{permit}")
def allow(project: ChosenProject, permit: str) -> dict[str, str]:
    with project.database() as database:
        return {"message": f"Allowed once: {Permits(database).grant(permit)}"}


@router.delete("/ui/permits/{permit}")
def dismiss(project: ChosenProject, permit: str) -> dict[str, str]:
    with project.database() as database:
        Permits(database).withdraw(permit)
    return {"message": "It stays refused."}
