"""Every child process of a session, confined, and ended with its owner.

    host ── supervisor ── launcher (one for each profile) ── keeper (one for each command) ── the command

A keeper adopts whatever its command leaves behind, and kills it all when the host hangs up, by choice or by dying.
A launcher confines itself once, so that commands can signal each other and nothing else. The supervisor stays out
of their reach, and kills what a killed keeper leaves.
"""
