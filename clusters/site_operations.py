"""The section of the site file about running the portal."""

from clusters.site_types import Section


class Retention(Section):
    pass
