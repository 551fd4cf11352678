"""The only way to an effect: resolve, judge, approve, checkpoint, perform, record."""
