"""Keep the app's token from a visitor. JupyterLab writes it into its page, and it would outlast their visit."""

from collections.abc import AsyncIterator


async def without(secret: bytes, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the pieces with as many zeros in the secret's place. Only what may be its beginning is held back."""
    held = b""
    async for piece in pieces:
        data = (held + piece).replace(secret, b"0" * len(secret))
        length = next((size for size in range(len(secret) - 1, 0, -1) if data.endswith(secret[:size])), 0)
        held = data[len(data) - length :]
        yield data[: len(data) - length]
    yield held
