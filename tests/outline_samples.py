"""Source in each language, with the definitions that it has: `name kind first-last`, in order."""

SAMPLES = {
    "python": (
        '''\
"""Prices in €, 😀."""
LIMIT = 3  # at most
low, high = 1, 2
type Pair[T] = tuple[T, T]


@register(
    "café",
)
class Cart(Base):
    items: list[str] = []

    class Meta:
        pass

    @property
    def size(self):  # cached
        return 1

    @size.setter
    def size(self, value):
        query = """
select 1
  from t"""
        self.query = query

    async def größe(self,
                    exact: bool) -> int:
        """First.

        Second.
        """
        def inner():
            yield 1
        return inner
''',
        """LIMIT constant 2-2, low variable 3-3, high variable 3-3, Pair type 4-4, Cart class 7-35,
        Cart.items field 11-11, Cart.Meta class 13-14, Cart.size method 16-18, Cart.size method 20-25,
        Cart.größe method 27-35, Cart.größe.inner function 33-34""",
    ),
    "javascript": (
        """\
const fs = require("fs");
export const add = async (a, b) => {
  const local = 1;
  function* steps() {}
};
export default class Cart extends Base {
  static #count = 0;
  onClick = () => <b>it's</b>;
  constructor() {
    this.close = function () {};
  }
  get size() {
    return `a
b`;
  }
}
const api = {
  list() {
    return [1].map((one) => one);
  },
  users: { find: function () {} },
};
exports.parse = function (text) {};
exports.add = add;
module.exports.VERSION = "1";
function Shop() {}
Shop.prototype.open = function () {};
Shop.prototype = { shut() {} };
res.get = res.header = function header(name) {};
(function (root, factory) {
  root.lib = factory();
})(this, function () {
  var DEFAULTS = {};
  function helper() {}
});
describe("x", () => {
  const hidden = 1;
});
module.exports = function main() {};
const Row = React.memo((props) => null);
""",
        """add function 2-5, add.steps function 4-4, Cart class 6-16, Cart.#count field 7-7, Cart.onClick method 8-8,
        Cart.constructor constructor 9-11, Cart.close method 10-10, Cart.size method 12-15, api constant 17-22,
        api.list method 18-20, api.users.find method 21-21, parse function 23-23, VERSION variable 25-25,
        Shop function 26-26, Shop.open method 27-27, Shop.shut method 28-28, res.get method 29-29,
        res.header method 29-29, DEFAULTS variable 33-33, helper function 34-34, main function 39-39,
        Row function 40-40""",
    ),
    "typescript": (
        """\
@Component({ tag: "cart" })
export abstract class Cart<T> {
  @Input() name: string;
  @Watch("name")
  changed(options: { force: boolean }): void {}
  abstract total(): number;
}
export function parse(text: string): number;
export function parse(text: unknown) {
  return 1;
}
export interface Item {
  price: number;
  tax(): number;
}
type Id = string | number;
enum Size { Small, Large = 2 }
namespace Shop.Till {
  export const open = (() => true) as Check;
}
declare module "left-pad" {
  function pad(): void;
}
export default function () {}
""",
        """Cart class 1-7, Cart.name field 3-3, Cart.changed method 4-5, Cart.total method 6-6, parse function 8-8,
        parse function 9-11, Item interface 12-15, Item.price field 13-13, Item.tax method 14-14, Id type 16-16,
        Size enum 17-17, Size.Small constant 17-17, Size.Large constant 17-17, Shop.Till namespace 18-20,
        Shop.Till.open function 19-19, left-pad namespace 21-23, left-pad.pad function 22-22, default function 24-24""",
    ),
    "go": (
        """\
package shop

const (
	Small = iota
	Large
)

var _, limit = 1, 2

type (
	Cart[T any] struct {
		items, extras []T
	}
	Pricer interface {
		Price() int
	}
)

type ID = string

// Total adds up.
func (c *Cart[T]) Total() int {
	var local = `a
  b`
	return len(local)
}

func New[T any]() *Cart[T] { return nil }
""",
        """Small constant 4-4, Large constant 5-5, limit variable 8-8, Cart struct 11-13, Cart.items field 12-12,
        Cart.extras field 12-12, Pricer interface 14-16, Pricer.Price method 15-15, ID type 19-19,
        Cart.Total method 22-26, New function 28-28""",
    ),
    "rust": (
        """\
/// A cart.
#[derive(Debug)]
pub struct Cart<'a> {
    name: &'a str,
}
enum Size { Small }
impl<'a> fmt::Display for &'a shop::Cart<'a> {
    #[inline]
    fn fmt(&self) -> char {
        '{'
    }
}
pub trait Priced {
    type Unit;
    fn price(&self) -> u32;
}
mod tests {
    const LIMIT: u32 = 1;
    async fn adds() {}
}
macro_rules! cart {
    () => {};
}
cfg_net! {
    pub fn connect() {}
}
""",
        """Cart struct 2-5, Cart.name field 4-4, Size enum 6-6, Size.Small variant 6-6, Cart impl 7-12,
        Cart.fmt method 8-11, Priced trait 13-16, Priced.Unit type 14-14, Priced.price method 15-15, tests module 17-20,
        tests.LIMIT constant 18-18, tests.adds function 19-19, cart macro 21-23, connect function 25-25""",
    ),
    "java": (
        """\
package shop;

@Entity
public class Cart {
    static final int LIMIT = 1;
    private int low, high;

    Cart() {}

    @Override
    public <T> int total(T tax) {
        int local = 1;
        return local;
    }

    int total() { return 0; }

    record Item(int price) {
        Item {}
    }

    enum Size { SMALL }
    interface Priced { int price(); }
}
""",
        """Cart class 3-24, Cart.LIMIT constant 5-5, Cart.low field 6-6, Cart.high field 6-6, Cart.Cart constructor 8-8,
        Cart.total method 10-14, Cart.total method 16-16, Cart.Item record 18-20, Cart.Item.Item constructor 19-19,
        Cart.Size enum 22-22, Cart.Size.SMALL constant 22-22, Cart.Priced interface 23-23,
        Cart.Priced.price method 23-23""",
    ),
    "c": (
        """\
#ifndef SHOP_H
#define SHOP_H
#define TWICE(x) \\
    ((x) * 2)
typedef struct {
    int count;
    int (*price)(void);
} Cart;
struct node { struct node *next; };
typedef void (*handler)(int);
enum size { SMALL };
static const char *names[] = {"a"};
char **split(const char *text);

SHOP_EXPORT char **
split(const char *text)
{
    int local;
#ifdef FAST
    if (text) {
#else
    if (!text) {
#endif
        return 0;
    }
}

void *old(size)
    int size;
{
}
#endif
""",
        """TWICE macro 3-4, Cart struct 5-8, Cart.count field 6-6, Cart.price field 7-7, node struct 9-9,
        node.next field 9-9, handler type 10-10, size enum 11-11, size.SMALL constant 11-11, names variable 12-12,
        split prototype 13-13, split function 15-26, old function 28-31""",
    ),
    "cpp": (
        """\
SHOP_BEGIN_NAMESPACE
namespace shop::till {
template <typename T>
class SHOP_API Cart : public Base {
 public:
  Cart(Options options = {}) : count_(0) {}
  ~Cart();
  int total() const SHOP_NOEXCEPT;
  explicit operator bool() const { return true; }
  friend bool operator ==(Cart a, Cart b) { return true; }
  using Id = int;

 private:
  int count_;
};

template <typename T>
int Cart<T>::total() const {
  return 1;
}
Cart::~Cart() {}
}
TEST(Cart, Adds) {}
""",
        """shop.till namespace 2-22, shop.till.Cart class 3-15, shop.till.Cart.Cart constructor 6-6,
        shop.till.Cart.~Cart prototype 7-7, shop.till.Cart.total prototype 8-8, shop.till.Cart.operator bool method 9-9,
        shop.till.operator== function 10-10, shop.till.Cart.Id type 11-11, shop.till.Cart.count_ field 14-14,
        shop.till.Cart.total method 17-20, shop.till.Cart.~Cart method 21-21, Cart.Adds function 23-23""",
    ),
    "ruby": (
        "module Shop\n  class Cart\n    def self.make\n      1\n    end\n  end\nend\n",
        "Shop module 1-7, Shop.Cart class 2-6, Shop.Cart.make method 3-5",
    ),
    "csharp": (
        "class Cart {\n  [Pure]\n  int Total() { return 1; }\n  int Size { get; }\n}\n",
        "Cart class 1-5, Cart.Total method 2-3, Cart.Size field 4-4",
    ),
    "php": (
        "<?php\nclass Cart {\n  function total() {}\n}\nfunction make() {}\n",
        "Cart class 2-4, Cart.total method 3-3, make function 5-5",
    ),
    "kotlin": ("class Cart {\n  fun total(): Int { return 1 }\n}\n", "Cart class 1-3, Cart.total method 2-2"),
    "swift": ("struct Cart {\n  func total() -> Int { 1 }\n}\n", "Cart class 1-3, Cart.total method 2-2"),
    "bash": ("build() {\n  make\n}\n", "build function 1-3"),
}
