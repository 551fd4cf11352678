"""Operation in, verdict out. Nothing here runs or changes anything."""
