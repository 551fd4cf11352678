"""SQL and patches are judged in a file as they are on the command line. Only verdicts are asked for."""

import pytest

SQL_COMMANDS = [
    "mysql shop < db/a.sql",
    "psql -f db/a.sql",
    "psql --file=db/a.sql shop",
    "psql -v ON_ERROR_STOP=1 -fdb/a.sql",
    "psql -qf db/a.sql",
    'for f in db/*.sql; do psql -f "$f"; done',
    "find . -name '*.sql' -exec psql -f {} +",
    "cp db/a.sql b.sql && psql -f b.sql",
    "cd db && sqlite3 app.db < a.sql",
    "sqlite3 app.db '.read db/a.sql'",
    "mysql -e 'source db/a.sql'",
    "cat db/*.sql | sed s/a/b/ | psql",
    'psql -c "$(cat db/a.sql)"',
    "psql -f db/all.psql",
    "psql <<'END'\n\\i db/a.sql\nEND",
    "docker compose exec -T db psql -U app < db/a.sql",
    "ssh db 'mysql shop' < db/a.sql",
    "{ psql; } < db/a.sql",
    "echo 'SELECT 2;' >> db/a.sql; psql -f db/a.sql",
    "sqlcmd -S db -i db/a.sql",
    "sqlplus app@db @db/a.sql",
    "npx wrangler d1 execute shop --remote --file db/a.sql",
    "acmedb --file=db/a.sql",
    "acmedb query < db/a.sql",
    "acmedb exec db/a.sql",
]


@pytest.fixture
def sql(root):
    (root / "db").mkdir()
    (root / "db/all.psql").write_text("\\ir a.sql\n\\i db/all.psql\n")
    return root / "db/a.sql"


@pytest.mark.parametrize("command", SQL_COMMANDS)
def test_sql_in_a_file(check, sql, command):
    assert check(command).action == "pass"
    sql.write_text("-- Don't drop table users;\nSELECT 'DROP TABLE users';\nDELETE FROM jobs\nWHERE id = 3;\n")
    assert check(command).action == "pass"
    sql.write_text("-- It's old.\nBEGIN;\ndrop table users;\nCOMMIT;\n")
    assert check(command).action == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "cat db/a.sql",
        "cat db/a.sql; psql",
        "sqlfluff lint db/a.sql",
        "sql-formatter < db/a.sql",
        "acme upload db/a.sql",
    ],
)
def test_sql_that_is_not_run(check, sql, command):
    sql.write_text("DROP TABLE users;\n")
    assert check(command).action == "pass"


@pytest.mark.parametrize(
    ("client", "text", "action"),
    [
        ("psql", "DROP DATABASE shop;", "deny"),
        ("mysql", "/*!40000 DROP DATABASE IF EXISTS `shop`*/;", "deny"),
        ("mysql", "# it's a dump\nINSERT INTO a VALUES ('it\\'s');\nTRUNCATE b;", "ask"),
        ("psql", "SELECT 'C:\\';\nTRUNCATE b;", "ask"),
        ("psql", "COPY a (b) FROM stdin;\nit's; drop table x\n\\.\nSELECT 1;", "pass"),
        ("psql", "COPY a (b) FROM stdin;\nit's\n\\.\nDROP TABLE a;", "ask"),
        ("psql", "CREATE FUNCTION f() RETURNS void AS $$ BEGIN NULL; DELETE FROM a; END $$ LANGUAGE plpgsql;", "pass"),
        ("psql", "DO $$ BEGIN DROP TABLE a; END $$;", "ask"),
        ("sqlcmd", "USE shop\nGO\nDROP TABLE a\nGO\n", "ask"),
        ("redis-cli", "SET a 1\nFLUSHALL\n", "ask"),
    ],
)
def test_dialects(check, root, client, text, action):
    (root / "dump").write_text(text)
    assert check(f"{client} < dump").action == action


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_sql_is_read_however_it_was_saved(check, sql, encoding):
    sql.write_bytes("DROP TABLE café;\r\n".encode(encoding))
    assert check("psql -f db/a.sql").action == "ask"


@pytest.mark.parametrize(
    "command", ["apply_patch < a.patch", "cat a.patch | apply_patch", 'apply_patch "$(cat a.patch)"']
)
@pytest.mark.parametrize(
    ("heading", "rule"),
    [
        ("Update File: src/a.py", None),
        ("Update File: cortex.toml", "policy-file"),
        ("Delete File: .reflex/a.py", "policy-file"),
        ("Add File: /etc/motd", "write-outside"),
        ("Update File: a.py\r\n*** Move to: .git/hooks/pre-commit", "git-hooks"),
    ],
)
def test_apply_patch_changes_the_files_that_its_patch_names(check, root, command, heading, rule):
    (root / "a.patch").write_text(f"*** Begin Patch\r\n*** {heading}\r\n+a\r\n*** End Patch\r\n")
    assert check(command).rules[1:2] == ((rule,) if rule else ())


@pytest.mark.parametrize(
    "command",
    ["git apply a.diff", "git am < a.diff", "patch -p1 < a.diff", "patch -p1 -i a.diff", "cat a.diff | git apply"],
)
def test_a_diff_changes_the_files_that_it_names(check, root, command):
    for name, action in (("src/a.py", "pass"), ("cortex.toml", "ask")):
        (root / "a.diff").write_text(f"--- a/{name}\t2026-01-01\n+++ b/{name}\t2026-01-01\n@@ -1 +1 @@\n-a\n+b\n")
        assert check(command).action == action
    assert check("git apply --check a.diff").action == check("patch --dry-run -p1 < a.diff").action == "pass"
