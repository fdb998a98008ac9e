"""The back ends that install rules, each with its own settings table. `registry` lists them."""
