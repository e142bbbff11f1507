"""Rewrites a model whose cache grows as static graphs, with a cache of fixed length. See `build.fix_cache`."""
