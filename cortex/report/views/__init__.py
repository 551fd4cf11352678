"""What `view` prints. These modules do no I/O; `session/handlers/view*.py` read the files.

budget      how much room a call has, and how its targets share that
targets     the ways in which a string names a place
source      a text file's numbered lines, and its outline
matches     how much is shown around each match of a search
directory   a directory's map
notebook    a notebook's cells
binary      what kind of file some bytes are, and whether an image is whole
"""
