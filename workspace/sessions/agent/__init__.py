"""Runs as the user, inside a session's job or on the login node, with Python 3.6 or later and nothing else.

It starts the app, writes its own port, certificate and secret to a file that only the user can read, and lets in
whoever knows that secret. The portal puts it in the home folder as one archive.
"""
