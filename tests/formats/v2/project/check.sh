test -e built || { echo 'error: the bundle is missing' >&2; exit 1; }
