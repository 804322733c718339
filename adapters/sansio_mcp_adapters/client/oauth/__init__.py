"""OAuth for the client: give `OAuth()` or `ClientCredentials(...)` to `connect` as `auth=`."""

from sansio_mcp_adapters._public import claim

from ._errors import OAuthError
from ._stores import TokenFile, TokenStore
from ._ways_in import ClientCredentials, OAuth

__all__ = ["ClientCredentials", "OAuth", "OAuthError", "TokenFile", "TokenStore"]

claim(globals())
