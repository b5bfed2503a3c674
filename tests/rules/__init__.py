"""An agent's rules, each on every path by which a message or a request reaches its model.

`shop.py` has the assistant, `paths/` a driver for each path, `rules.py` the checks of each rule,
and `options.py` a row for each option. `test_table.py` runs every check on every path.
"""
