"""Projects for the tests of `refs` and `rename`, in which each spelling of a name says what should become of it.

`«x»` is renamed, `«x→y: fresh»` becomes what follows the arrow, `¿x` is unsure, and a plain `x` is not listed at all.
"""

import re

_MARK = re.compile(r"«(.+?)(?:→(.+?))?»")


def write(root, files):
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(_MARK.sub(r"\1", source).replace("¿", ""))


def check(session, root, address, files):
    """Write the files, and compare the references and a rename to `fresh` with the marks."""
    write(root, files)

    def marked(sign):
        lines = ((name, *row) for name, source in files.items() for row in enumerate(source.split("\n"), 1))
        return {(name, number) for name, number, line in lines if sign in line}

    listed = session.run(f"refs({address!r})")
    assert listed.status == "ok", listed.text
    assert {(row["file"], row["line"]) for row in listed.value if row["certain"]} == marked("«"), listed.text
    assert {(row["file"], row["line"]) for row in listed.value if not row["certain"]} == marked("¿"), listed.text
    result = session.run(f"rename({address!r}, 'fresh')")
    assert result.status == "ok", result.text
    for name, source in files.items():
        assert (root / name).read_text() == _MARK.sub(lambda mark: mark[2] or "fresh", source).replace("¿", "")
    assert set(result.value["changed"]) == {name for name, _ in marked("«")}
    assert {(row["file"], row["line"]) for row in result.value["unsure"]} == marked("¿")
    return result


COMMONJS = {
    "lib/tax.js": """// levy is a comment
function «levy»(n) { return n && «levy»(n - 1) }
function other(levy) { return levy }
module.exports = { «levy», other }
""",
    "lib/index.js": """const { «levy» } = require('./tax')
exports.«levy» = «levy»
""",
    "use.js": """const { «levy»: aliased } = require('./lib')
const tax = require('./lib/tax')
tax.«levy»(aliased(1))
require('./lib/tax').«levy»(2)
function untyped(x) { return x.¿levy() }
""",
    "unrelated.js": "function levy() {}\nlevy()\nmodule.exports = {}\n",
}
MODULES = {
    "a.ts": "export function «toll»(n: number) { return n }\nexport const table = { «toll→toll: fresh» }\n",
    "b.ts": "export { «toll» } from './a'\nexport { «toll» as charge } from './a'\n",
    "c.ts": """import { «toll», charge } from './b'
import { «toll» as short } from './a'
import * as all from './a'
const face = '😀'; «toll»(charge(short(1)))
all.«toll»(1)
{ const toll = 1; console.log(toll) }
""",
}
OWN_NAME = {
    "own.js": """var «walk» = function «walk»(n) { return n && «walk»(n - 1) }
«walk» = memo(function* «walk»() { yield «walk» })
var other = function walk() { return walk }
module.exports = { «walk»: «walk» }
""",
    "walker.js": "var own = require('./own')\nown.«walk»(1)\n",
}
OWN_CLASS_NAME = {"leaf.js": "const «Leaf» = class «Leaf» { copy() { return new «Leaf»() } }\nnew «Leaf»()\n"}
