"""The neutral rule, its matcher, and its renderings."""
