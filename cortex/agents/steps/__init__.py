"""The steps that do work: `shell`, `program`, `decide` and `llm`."""

from cortex.agents.steps.context import Context, StepResult
from cortex.agents.steps.face import perform
from cortex.agents.steps.sessions import close, mask_for, masked, terms_of, workspace

__all__ = ["Context", "StepResult", "close", "mask_for", "masked", "perform", "terms_of", "workspace"]
