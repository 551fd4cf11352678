"""Prices are whole cents."""

CATALOGUE = {"tea": 450, "mug": 1200, "kettle": 3900}


def calc(order):
    return sum(CATALOGUE[item] * count for item, count in order.items())
