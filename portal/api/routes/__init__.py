"""Each module serves one part of the API, with the same service functions and forms as the pages."""
