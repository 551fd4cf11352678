"""The steps that do work: `shell`, `program`, `decide` and `llm`."""

from cortex.agents.steps.basic import perform
from cortex.agents.steps.context import Context, StepResult
from cortex.agents.steps.session_pool import close, mask_for, masked, terms_of, workspace

__all__ = ["Context", "StepResult", "close", "mask_for", "masked", "perform", "terms_of", "workspace"]
