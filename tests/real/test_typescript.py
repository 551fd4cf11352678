"""`refs` and `rename` with the real TypeScript servers: `tsserver` of version 5, and the native one of version 7."""

import json

import pytest

from real.clients import BIN
from rename_cases import COMMONJS, MODULES, OWN_CLASS_NAME, OWN_NAME, check, write

# Most of a server's time goes into the default libraries, so only one case is left without these settings.
SETTINGS = {
    "tsconfig.json": json.dumps(
        {"compilerOptions": {"strict": True, "allowJs": True, "lib": ["es5"], "types": []}, "exclude": [*COMMONJS]}
    )
}
CLASSES = {
    "src/cart.ts": """export interface Priced { «total»(): number }
export class Cart implements Priced { «total»() { return 1 } }
export class Big extends Cart { «total»() { return super.«total»() } }
export class Gift implements Priced { «total»() { return 0 } }
export class Invoice { total() { return 'x' } }
""",
    "src/use it.ts": """import { Big, Invoice, Priced } from './cart'
const face = '😀'; new Big().«total»(); new Invoice().total()
new Big()['«total»']()
const total = () => 1
export const literal: Priced = { «total→fresh: total» }
export function f(p: Priced, x: any) {
  const { «total→fresh: total» } = p
  total()
  x.¿total()
}
""",
}
OBJECTS = {
    "o.js": """function «pick»() {}
const table = { «pick→pick: fresh» }
table.pick()
const again = { pick: «pick» }
again.pick()
"""
}
PROTOTYPES = {
    "queue.js": """class «Queue» { constructor() {} }
/** @param {«Queue»} queue */
function drain(queue) {}
module.exports = «Queue»
""",
    "main.js": "const «Queue» = require('./queue')\nnew «Queue»()\n",
}
LIBRARY = {"src/stack.ts": "export class Stack extends Array<number> { pop() { return 1 } }\n[1].pop()\n"}


@pytest.fixture(params=["typescript", "typescript-5"], autouse=True)
def installed(request, root):
    (root / "node_modules").mkdir()
    (root / "node_modules/typescript").symlink_to(BIN.parent / request.param)


def test_meaning_decides(session, root):
    cases = {
        "a.ts::toll": MODULES,
        "o.js::pick": OBJECTS,
        "queue.js::Queue": PROTOTYPES,
        "own.js::walk@1": OWN_NAME,
        "leaf.js::Leaf": OWN_CLASS_NAME,
        "Big.total": CLASSES,
        "lib/tax.js::levy": COMMONJS,
    }
    # All at once, since a new file makes the server start again.
    for files in (SETTINGS, LIBRARY, *cases.values()):
        write(root, files)
    for address, files in cases.items():
        assert "syntax" not in check(session, root, address, files).text
    assert session.run("[m.line for m in refs('Stack.pop')]").value == [1]
    assert "member of a library" in session.run("rename('Stack.pop', 'take')").text


def test_changes_reach_the_server(session, root):
    classes = "export class A { go() {} }\nexport class B { go() {} }\n"
    use = "import { C } from './pick'\nnew C().go()\n"
    write(root, SETTINGS)
    write(root, {"a.ts": classes, "pick.ts": "export { A as C } from './a'\n", "use.ts": use})
    program = "[m.file for m in refs('A.go') if m.certain]"
    assert session.run(program).value == ["a.ts", "use.ts"]
    write(root, {"pick.ts": "export { B as C } from './a'\n"})
    assert session.run(program).value == ["a.ts"]
    write(root, {"pick.ts": "export * from './new'\n", "new.ts": "export { A as C } from './a'\n"})
    assert session.run(program).value == ["a.ts", "use.ts"]
