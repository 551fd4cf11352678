"""The gate: every operation of an agent is judged here before it happens, and recorded with its outcome.

| Module | Job |
|---|---|
| `decision` | `decide()`: the rules' verdict, the mode and the restrictions become one `Decision` |
| `restrictions` | Limits that no mode or setting lifts |
| `harness_sandbox` | The part of a harness's own sandbox that the kernel does not enforce |
| `approvals` | An `ask` becomes a yes or a no: from the user, or from a permit that `cortex allow` granted |
| `recorder` | `TurnRecorder`: a turn and its operations in the journal |
| `messages` | The wording of operations, questions and refusals |
| `asking` | `Asker`: one turn's questions to the user, and its refusals with their advice |
| `saving` | `Saver`: the checkpoint before a change, and what to do if the disk has no room for it |
| `gate` | `Gate`: takes one turn's operations through all of these, and checkpoints what they will change |
| `connections` | `ConnectionGate`: the same for connections out of the strict sandbox, also between turns |

Programs and saved agents use `Gate`. A hook performs nothing itself, so it uses the other modules directly.
`cortex check` runs and records nothing, so it only calls `decide()`.
"""
