"""The built-in rules, as tables. Each rule's examples are its tests."""
