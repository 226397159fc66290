"""This package serves /api/v1 and the page for its tokens and webhooks."""
