"""Other names for `policy.TrustedSettings`, which the doctor uses."""

from cortex.config.trust import policy

FORMAT = policy.FORMAT
Record = policy.TrustedSettings
path = Record.path


def write(root: str, record: Record) -> None:
    record.write(root)
