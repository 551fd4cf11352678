from .prices import calc
from .shipping import shipping_cost


def receipt(order):
    lines = [f"{count} x {item}" for item, count in order.items()]
    due = calc(order) + shipping_cost(order)
    return "\n".join([*lines, f"Due: {due / 100:.2f}"])
