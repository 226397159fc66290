"""The helper is the one program that runs as root on a login node. `gpu-portal helper` packs it into a single file.

It uses the standard library alone, relative imports and nothing newer than Python 3.9, and trusts no part of its input.
"""
