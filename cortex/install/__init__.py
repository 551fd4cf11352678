"""Register Cortex with each coding agent, take it out again, and check that it works. No hook imports this."""
