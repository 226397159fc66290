"""The look is what admins set on a page: the logo, the colour and the site's own texts."""
