"""A project's persistent data, in one SQLite file. The other modules each wrap the queries on a few tables.

database      opening, migrating and transactions; the fabric's file uses the same base class
schema        the tables, as a list of migrations
journal       turns and their operations
search_index  which turns may match a search; a file of its own, which can be made again
permits       the user's approvals of single operations
state         each session's `state`
open_sessions which sessions are open, and collecting the anonymous ones
changes       each turn's checkpoint and changed paths, for undo
reversals     whether a turn has been undone or rolled back
contents      the file contents that changes refer to
chunks        the parts of large contents, which their versions share
usage         how much space all this takes, and whether pruning is due
reserve       disk space that is set aside for a full disk
clock         the age of turns, even if the wall clock has been set
observations  what the monitor has seen and concluded
"""
