"""What the model reads: the tool's definition, and each turn's result within the budget."""
