from .prices import calc

FREE_FROM = 5000


def shipping_cost(order):
    return 0 if calc(order) >= FREE_FROM else 490
