"""One module for each part of the API. The rules are those of the service functions and forms that the pages use."""
