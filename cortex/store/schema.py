"""The format of a project's database, as migrations. Number n takes it from version n to n + 1.

A released migration never changes, not even its SQL comments, which SQLite stores. To change the format, append one.

    turns, operations                  the journal (`journal`)
    calls                              native tool calls that hooks have reported (`cortex.hooks.dedup`)
    commands                           those of them that are commands, and may still change files (`commands`)
    state, permits                     see the modules with these names
    checkpoints, changes, rewinds      what each turn did to files (`changes`)
    jobs                               background jobs whose writes are still to be recorded (`jobs`)
    contents                           file contents and directory listings, by digest (`contents`)
    chunks                             where the parts of large contents are (`chunks`)
    workspace                          one row, with the newest snapshot and what pruning remembers (`cortex.history`)
    observations, monitors, claims     the monitor's records (`observations`)
    counters                           the totals in `metrics.json` (`cortex.feedback.traces`)
    generated_ids                      the anonymous sessions that have left `state` (`open_sessions`)
    totals, interventions              the figures of `cortex stats` (`cortex.feedback.traces`)
    rule_totals, observed_sessions     summaries of `operations` and `observations`, for the pages
    edits                              turns that changed after a later one began (`search_index`)
"""

# These are part of the second migration, and so never change either.
_SHOWN = "length(CAST({row}.text AS BLOB))"
_TURN_TOTALS = (
    f"SELECT {{row}}.status, '', '', {{sign}}, {{sign}} * {_SHOWN}, "
    f"{{sign}} * max(max({{row}}.handled, {{row}}.printed) - {_SHOWN}, 0)"
)
_OPERATION_TOTALS = "SELECT '', {row}.kind, {row}.action, {sign}, 0, 0"


def _add_to_totals(select: str) -> str:
    return (
        f"INSERT INTO totals {select} ON CONFLICT (status, kind, action) DO UPDATE "
        "SET count = count + excluded.count, shown = shown + excluded.shown, kept_out = kept_out + excluded.kept_out"
    )


def _counting(head: str, select: str, **signs: int) -> str:
    """A trigger that adds each named row to the totals, or subtracts it."""
    body = "".join(f"{_add_to_totals(select.format(row=row, sign=sign))}; " for row, sign in signs.items())
    return f"CREATE TRIGGER {head} BEGIN {body}END"


# And these are part of the third.
def _trigger(head: str, *statements: str) -> str:
    return f"CREATE TRIGGER {head} BEGIN {'; '.join(statements)}; END"


def _count_rules(row: str, sign: int, source: str = "WHERE") -> str:
    return (
        f"INSERT INTO rule_totals SELECT {row}.rules, {sign} {source} {row}.rules != '' "
        "ON CONFLICT (rules) DO UPDATE SET count = count + excluded.count"
    )


def _noting_edit(head: str, turn: str, condition: str = "true") -> str:
    """A trigger that moves a turn to the end of `edits`, unless it is the newest, which it nearly always is."""
    return _trigger(
        f"{head} WHEN {condition} AND {turn} < (SELECT max(id) FROM turns)",
        f"DELETE FROM edits WHERE turn = {turn}",
        f"INSERT INTO edits (turn) VALUES ({turn})",
    )


_COUNT_OBSERVATION = (
    "INSERT INTO observed_sessions VALUES (new.session, 1, new.id) "
    "ON CONFLICT (session) DO UPDATE SET count = count + 1, newest = max(newest, new.id)"
)
_UNCOUNT_OBSERVATION = (
    "DELETE FROM observed_sessions WHERE session = old.session AND count = 1",
    "UPDATE observed_sessions SET count = count - 1, "
    "newest = coalesce((SELECT max(id) FROM observations WHERE session = old.session), 0) WHERE session = old.session",
)

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE turns (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            session TEXT NOT NULL,
            started REAL NOT NULL,
            host TEXT NOT NULL,  -- the process that ran it, as "id:start time"
            code TEXT NOT NULL,
            status TEXT NOT NULL DEFAULT 'running',
            duration REAL NOT NULL DEFAULT 0,
            text TEXT NOT NULL DEFAULT '',
            output BLOB,  -- NULL where it was long enough to get a file of its own
            printed INTEGER NOT NULL DEFAULT 0,
            handled INTEGER NOT NULL DEFAULT 0,  -- bytes of files and output that the program was given
            changed TEXT NOT NULL DEFAULT '[]'
        )""",
        "CREATE INDEX running_turns ON turns (id) WHERE status = 'running'",
        """CREATE TABLE operations (
            id INTEGER PRIMARY KEY,
            turn INTEGER NOT NULL,
            at REAL NOT NULL,
            kind TEXT NOT NULL,
            target TEXT NOT NULL,
            action TEXT NOT NULL,
            rules TEXT NOT NULL,
            reason TEXT NOT NULL,
            outcome TEXT NOT NULL,
            exit_code INTEGER,
            output TEXT NOT NULL
        )""",
        "CREATE INDEX operations_by_turn ON operations (turn)",
        """CREATE TABLE calls (
            turn INTEGER PRIMARY KEY,  -- one that stands for a call of a harness's own tool
            session TEXT NOT NULL,
            id TEXT NOT NULL,  -- the harness's, if it has one
            digest TEXT NOT NULL,  -- of its operations
            final_digest TEXT NOT NULL,  -- the same, after reflexes have modified them
            stage TEXT NOT NULL,
            deliveries TEXT NOT NULL,  -- each time that a hook reported it
            note TEXT NOT NULL,  -- for the model, with the result
            stopped REAL,  -- when the agent next stopped, if that was before its next call
            prompted REAL  -- and when the user next wrote to it
        )""",
        "CREATE INDEX calls_by_session ON calls (session)",
        "CREATE INDEX open_calls ON calls (session) WHERE stage = 'open'",
        "CREATE TRIGGER forget_call AFTER DELETE ON turns BEGIN DELETE FROM calls WHERE turn = old.id; END",
        """CREATE TABLE state (
            session TEXT NOT NULL,
            key TEXT NOT NULL,
            size INTEGER NOT NULL,
            value BLOB NOT NULL,
            PRIMARY KEY (session, key)
        )""",
        """CREATE TABLE permits (
            id TEXT PRIMARY KEY,
            fingerprint TEXT NOT NULL UNIQUE,
            description TEXT NOT NULL,
            expires REAL NOT NULL,
            granted INTEGER NOT NULL DEFAULT 0
        )""",
        """CREATE TABLE checkpoints (
            turn INTEGER PRIMARY KEY,
            host TEXT NOT NULL,  -- the process that will end it; empty where that is one yet to come
            started REAL NOT NULL,
            ended REAL,  -- NULL until the turn's changes have been worked out
            snapshot BLOB,  -- the workspace before its first command, for as long as `ended` is NULL
            scanned REAL,  -- when that was
            alive REAL,  -- the last sign of life since
            listed INTEGER NOT NULL DEFAULT 0,  -- how many of its changes are worth undoing
            limits TEXT NOT NULL DEFAULT '[]',  -- what an undo must say that it cannot restore
            reverses INTEGER,  -- for an undo or a rollback, the turn that it takes back
            whole INTEGER NOT NULL DEFAULT 0  -- and whether it took back all of that
        )""",
        "CREATE INDEX checkpoints_by_end ON checkpoints (ended)",
        "CREATE INDEX reversals ON checkpoints (reverses) WHERE reverses IS NOT NULL",
        """CREATE TABLE changes (
            turn INTEGER NOT NULL,
            path BLOB NOT NULL,
            at REAL NOT NULL,
            old_mode INTEGER NOT NULL,  -- with the file's type; 0 where there was nothing
            old_content BLOB NOT NULL,  -- a digest
            new_mode INTEGER,  -- NULL while the turn runs
            new_content BLOB,
            shared INTEGER NOT NULL DEFAULT 0,  -- another session changed it at the same time
            PRIMARY KEY (turn, path)
        ) WITHOUT ROWID""",
        """CREATE TABLE contents (
            digest BLOB NOT NULL UNIQUE,
            size INTEGER NOT NULL,  -- as stored
            packing INTEGER NOT NULL,  -- 0 as it is, 1 zlib, 2 in a file of its own
            data BLOB NOT NULL
        )""",
        """CREATE TABLE workspace (
            snapshot BLOB,  -- the newest
            sweeps INTEGER NOT NULL,  -- how often unused contents have been deleted
            floor INTEGER NOT NULL  -- the bytes that pruning could not free, at the last sweep
        )""",
        "INSERT INTO workspace VALUES (NULL, 0, 0)",
        """CREATE TABLE observations (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            session TEXT NOT NULL,
            turn INTEGER NOT NULL,  -- 0 for a user's message
            at REAL NOT NULL,
            data BLOB NOT NULL
        )""",
        "CREATE TABLE monitors (session TEXT PRIMARY KEY, at REAL NOT NULL, memory BLOB NOT NULL)",
        "CREATE TABLE claims (digest BLOB PRIMARY KEY, session TEXT NOT NULL, at REAL NOT NULL) WITHOUT ROWID",
        "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID",
    ),
    (
        # The order in which checkpoints ended, which does not depend on the clock.
        "ALTER TABLE checkpoints ADD COLUMN sequence INTEGER",
        "UPDATE checkpoints SET sequence = turn WHERE ended IS NOT NULL",
        "CREATE INDEX checkpoints_by_sequence ON checkpoints (sequence)",
        # Marks the rollback of a transaction, whose changes are part of those of the turn that it reverses.
        "ALTER TABLE checkpoints ADD COLUMN nested INTEGER NOT NULL DEFAULT 0",
        """UPDATE checkpoints SET nested = 1 WHERE NOT whole AND ended <= (
            SELECT coalesce(parent.ended, checkpoints.ended) FROM checkpoints AS parent
            WHERE parent.turn = checkpoints.reverses
        )""",
        # Sentences for the turn's result, which name what it changed that an undo cannot restore.
        "ALTER TABLE checkpoints ADD COLUMN losses TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE checkpoints ADD COLUMN git TEXT",  # what the turn changed of git's state, in words, if anything
        """CREATE TABLE rewinds (
            turn INTEGER NOT NULL,
            undo INTEGER NOT NULL,  -- took back that turn together with others
            PRIMARY KEY (turn, undo)
        ) WITHOUT ROWID""",
        """CREATE TRIGGER forget_rewind AFTER DELETE ON checkpoints
        BEGIN DELETE FROM rewinds WHERE turn = old.turn; END""",
        """CREATE TABLE chunks (
            digest BLOB PRIMARY KEY,
            pack TEXT NOT NULL,  -- a file in the directory `contents`
            start INTEGER NOT NULL,
            size INTEGER NOT NULL
        ) WITHOUT ROWID""",
        # The bytes in the directories `contents` and `output`; NULL if they must be measured.
        "ALTER TABLE workspace ADD COLUMN files INTEGER",
        # See `usage.Remembered`.
        "ALTER TABLE workspace ADD COLUMN tree INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE workspace ADD COLUMN spared_turn INTEGER",
        "ALTER TABLE workspace ADD COLUMN spared INTEGER NOT NULL DEFAULT 0",
        "UPDATE workspace SET floor = 0",
        # See `clock`.
        "ALTER TABLE turns ADD COLUMN boot TEXT DEFAULT ''",
        "ALTER TABLE turns ADD COLUMN booted REAL",
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            snapshot BLOB NOT NULL,  -- the workspace when its writes were last recorded
            job BLOB NOT NULL,  -- a `WatchedJob`
            activity BLOB NOT NULL
        )""",
        # For a turn that holds a job's writes: the turn that started the job, and whether they may be somebody else's.
        "ALTER TABLE checkpoints ADD COLUMN job_of INTEGER",
        "ALTER TABLE checkpoints ADD COLUMN doubtful INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE generated_ids (
            id TEXT PRIMARY KEY,  -- of a session
            use TEXT NOT NULL,  -- unseen, seen or named
            wait BLOB  -- how long its state has waited to be collected
        ) WITHOUT ROWID""",
        # Totals for `cortex stats`, which triggers keep up to date, so that it need not read every row.
        """CREATE TABLE totals (
            status TEXT NOT NULL,  -- of turns; empty in a row that counts operations
            kind TEXT NOT NULL,  -- of operations; this and `action` are empty in a row that counts turns
            action TEXT NOT NULL,
            count INTEGER NOT NULL,
            shown INTEGER NOT NULL,  -- bytes that the model read
            kept_out INTEGER NOT NULL,  -- bytes that programs read or printed beyond that
            PRIMARY KEY (status, kind, action)
        ) WITHOUT ROWID""",
        _add_to_totals(_TURN_TOTALS.format(row="turns", sign=1) + " FROM turns WHERE true"),
        _add_to_totals("SELECT '', kind, action, count(*), 0, 0 FROM operations GROUP BY kind, action"),
        _counting("count_turn AFTER INSERT ON turns", _TURN_TOTALS, new=1),
        _counting("recount_turn AFTER UPDATE OF status, text, printed, handled ON turns", _TURN_TOTALS, old=-1, new=1),
        _counting("uncount_turn AFTER DELETE ON turns", _TURN_TOTALS, old=-1),
        _counting("count_operation AFTER INSERT ON operations", _OPERATION_TOTALS, new=1),
        _counting("recount_operation AFTER UPDATE OF kind, action ON operations", _OPERATION_TOTALS, old=-1, new=1),
        _counting("uncount_operation AFTER DELETE ON operations", _OPERATION_TOTALS, old=-1),
        _counting(  # REPLACE deletes a row without firing the trigger above
            "replace_operation BEFORE INSERT ON operations",
            f"{_OPERATION_TOTALS} FROM operations WHERE id = new.id",
            operations=-1,
        ),
        "CREATE TABLE interventions (observation INTEGER PRIMARY KEY, action TEXT NOT NULL)",
        """CREATE TRIGGER forget_intervention AFTER DELETE ON observations
        BEGIN DELETE FROM interventions WHERE observation = old.id; END""",
        """CREATE TABLE commands (
            turn INTEGER PRIMARY KEY,
            session TEXT NOT NULL,
            result TEXT NOT NULL DEFAULT '',
            stopped TEXT NOT NULL DEFAULT '',
            since REAL NOT NULL DEFAULT 0,
            until REAL,
            snapshot BLOB,  -- the workspace when its changes were last recorded
            progress BLOB NOT NULL
        )""",
        "CREATE TRIGGER forget_command AFTER DELETE ON turns BEGIN DELETE FROM commands WHERE turn = old.id; END",
    ),
    (
        "ALTER TABLE permits ADD COLUMN turn INTEGER",  # the newest one that was refused
        "ALTER TABLE permits ADD COLUMN details TEXT NOT NULL DEFAULT ''",  # what the operation would do; masked
        "CREATE INDEX turns_by_session ON turns (session)",
        "CREATE INDEX partial_undos ON checkpoints (turn) WHERE reverses IS NOT NULL AND NOT whole AND NOT nested",
        # How many operations each set of rules fired on.
        "CREATE TABLE rule_totals (rules TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID",
        "INSERT INTO rule_totals SELECT rules, count(*) FROM operations WHERE rules != '' GROUP BY rules",
        _trigger("count_rules AFTER INSERT ON operations WHEN new.rules != ''", _count_rules("new", 1)),
        _trigger("recount_rules AFTER UPDATE OF rules ON operations", _count_rules("old", -1), _count_rules("new", 1)),
        _trigger("uncount_rules AFTER DELETE ON operations WHEN old.rules != ''", _count_rules("old", -1)),
        # It now covers both totals. Its condition makes up for the time that the new triggers take for each row.
        "DROP TRIGGER replace_operation",
        _trigger(
            "replace_operation BEFORE INSERT ON operations WHEN EXISTS (SELECT 1 FROM operations WHERE id = new.id)",
            _add_to_totals(_OPERATION_TOTALS.format(row="operations", sign=-1) + " FROM operations WHERE id = new.id"),
            _count_rules("operations", -1, "FROM operations WHERE id = new.id AND"),
        ),
        "CREATE INDEX observations_by_session ON observations (session)",
        """CREATE TABLE observed_sessions (
            session TEXT PRIMARY KEY,
            count INTEGER NOT NULL,  -- of its observations
            newest INTEGER NOT NULL  -- the id of the last one
        ) WITHOUT ROWID""",
        "INSERT INTO observed_sessions SELECT session, count(*), max(id) FROM observations GROUP BY session",
        "CREATE INDEX sessions_by_activity ON observed_sessions (count > 1, newest)",
        _trigger("count_observation AFTER INSERT ON observations", _COUNT_OBSERVATION),
        _trigger(
            "recount_observation AFTER UPDATE OF session ON observations", *_UNCOUNT_OBSERVATION, _COUNT_OBSERVATION
        ),
        _trigger("uncount_observation AFTER DELETE ON observations", *_UNCOUNT_OBSERVATION),
        "CREATE TABLE edits (id INTEGER PRIMARY KEY AUTOINCREMENT, turn INTEGER NOT NULL UNIQUE)",
        _noting_edit("note_turn AFTER INSERT ON turns", "new.id"),
        _noting_edit("note_turn_update AFTER UPDATE OF session, code, status, changed ON turns", "new.id"),
        _noting_edit(
            "note_operation AFTER INSERT ON operations",
            "new.turn",
            "(new.kind IN ('shell', 'tool') OR new.rules != '')",
        ),
        _noting_edit("note_operation_update AFTER UPDATE ON operations", "new.turn"),
        _noting_edit(
            "note_checkpoint AFTER INSERT ON checkpoints", "new.turn", "coalesce(new.reverses, new.git) IS NOT NULL"
        ),
        _noting_edit("note_checkpoint_update AFTER UPDATE OF reverses, git ON checkpoints", "new.turn"),
        _noting_edit("note_rewind AFTER INSERT ON rewinds", "new.undo"),
        _trigger("forget_edit AFTER DELETE ON turns", "DELETE FROM edits WHERE turn = old.id"),
    ),
)
