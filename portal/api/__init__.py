"""/api/v1, its tokens and its webhooks."""
