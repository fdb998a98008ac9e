from tests.mitigation.rig import rigged  # noqa: F401
