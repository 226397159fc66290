"""The agent runs as the user, in a session's job or on the login node, and needs only Python 3.6 or later.

It starts the app, writes its own port, certificate and secret to a file that only the user can read, and lets in
whoever knows that secret. The portal puts it in the home folder as one archive.
"""
