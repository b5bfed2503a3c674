"""Reading a Postgres URL. No error repeats any of it, because it may hold a password."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

_INVALID = (
    "The Postgres URL cannot be read. Its form is postgresql://user:password@host:port/database"
    "?name=value, with any of @ : / ? # & [ ] in a value percent-encoded."
)


class Options(msgspec.Struct):
    """The store's own options, as arguments or in the URL's query."""

    schema: str = "makaio"
    pool_size: int = 5
    timeout: float = 10.0

    def __post_init__(self) -> None:
        # The name is written into SQL.
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise ValueError("schema must be up to 63 lower-case letters, digits or _")
        if not (self.pool_size >= 1 and self.timeout > 0):
            raise ValueError("pool_size and timeout must be above 0")


def parse_url(url: str, **given: object) -> tuple[str, str, Options]:
    """The URL for asyncpg, a name for the database that is safe to show, and our options."""
    try:
        parts = urlsplit(url.strip())
        query = dict(parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True))
    except ValueError:
        raise ValueError(_INVALID) from None
    login, _, hosts = parts.netloc.rpartition("@")
    # With one of these characters unescaped, part of a password would be taken for the host.
    if (
        parts.scheme not in ("postgresql", "postgres")
        or "#" in url
        or "@" in login + parts.path + parts.query
        or not all(re.fullmatch(r"(\[.*\]|[^:]*)(:\d{1,5})?", host) for host in hosts.split(","))
    ):
        raise ValueError(_INVALID)
    own: dict[str, object] = {n: query.pop(n) for n in Options.__struct_fields__ if n in query}
    given = {name: value for name, value in given.items() if value is not None}
    if twice := own.keys() & given.keys():
        raise ValueError(f"{min(twice)} is given both in the Postgres URL and as an argument.")
    try:
        options = msgspec.convert(own | given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"Invalid options for the Postgres store: {error}.") from None
    # A standby's answers could be stale.
    query.setdefault("target_session_attrs", "primary")
    dsn = f"postgresql://{parts.netloc}{parts.path}?{urlencode(query)}"
    return dsn, f"{hosts or query.get('host', 'the default host')}{parts.path}", options
