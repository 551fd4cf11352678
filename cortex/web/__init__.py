"""`cortex web`: the pages, the API and the webhooks."""
