from tests.sources.conftest import tree

__all__ = ["tree"]
