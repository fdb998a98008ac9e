"""The live inputs. Each is a `source.LiveInput`, and has one line in `registry.INPUTS`."""
