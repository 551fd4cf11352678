"""Work out what a shell command would run and which files it would touch, without running it.

`analyzer.analyze` walks the syntax tree from `cortex.bash` and fills a `ScriptAnalysis`, which the rules then judge.

    model         calls, file accesses, scopes, placeholders for unknown text, and the `Walker` protocol
    analyzer      the walk
    expansion     turns words into arguments
    options       splits arguments into flags, values and operands
    file_access   which files each program touches
    matching      the `when` patterns of the built-in rules
    programs      which programs are local tools, and which may be clients of a service
    readonly      whether a script is known to change nothing

A handler models one program. It takes a `Walker` and a call, and returns what the call would print.

    builtins      `cd`, `export`, `eval` and the like
    wrappers      programs that run another command, such as `sudo` and `bash -c`
    finders       `find`, `xargs` and the like
    remote        `ssh`, `docker` and the like
    interpreters  `python`, `node` and the like; `snippets` scans their code
    tasks/        `make`, `just` and `npm run`, whose commands are read from the project's files
    given_files   the SQL files and patches that a program is given
    outputs       every other program
"""
