import unittest

from shop.prices import calc
from shop.receipt import receipt
from shop.shipping import shipping_cost


class ShopTest(unittest.TestCase):
    def test_prices_add_up(self):
        self.assertEqual(calc({"tea": 2, "mug": 1}), 2100)

    def test_large_orders_ship_free(self):
        self.assertEqual(shipping_cost({"kettle": 1, "mug": 1}), 0)

    def test_the_receipt_includes_shipping(self):
        self.assertEqual(receipt({"tea": 1}), "1 x tea\nDue: 9.40")
