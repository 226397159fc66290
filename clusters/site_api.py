"""The section of the site file about the API."""

from clusters.site_types import Section


class Api(Section):
    pass
