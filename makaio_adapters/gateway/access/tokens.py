"""Checks a request's token, and says who is calling."""

import asyncio
import hashlib
import hmac
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jwt
from starlette.requests import Request

from makaio_adapters.log import logger

from ..errors import HttpError, invalid

ROLES = ("user", "approver", "operator")
_MAX_SUBJECT = 256


@dataclass(frozen=True)
class Caller:
    """Who sent a request. No role implies another, and `agents=None` means every agent.

    A caller that `acts_for_users` names one in `X-Makaio-User`. Its streams end at `expires_at`,
    in Unix seconds.
    """

    subject: str
    roles: Collection[str] = ("user",)
    parties: Collection[str] = ()
    agents: Collection[str] | None = None
    _: KW_ONLY
    acts_for_users: bool = False
    expires_at: float | None = None

    def __post_init__(self) -> None:
        # Encoding refuses a lone surrogate, which no session id could be made from.
        if not (isinstance(self.subject, str) and self.subject.encode()):
            raise ValueError("A caller's subject is a string that is not empty.")
        for name in ("roles", "parties", "agents"):
            # `in` would match any part of a string.
            if isinstance(getattr(self, name), str):
                raise TypeError(f"A caller's {name} are a list of names, not one string.")
        if unknown := set(self.roles) - set(ROLES):
            raise ValueError(f"There is no role {min(unknown)!r}. There are {', '.join(ROLES)}.")

    def may_use(self, agent: str) -> bool:
        """Whether this caller may see and use the agent."""
        return self.agents is None or agent in self.agents


class Developer(Caller):
    """The only caller of a `makaio serve` without auth settings, who may answer every call."""


Auth = Callable[[Request], Awaitable[Caller | None]]


class Tokens:
    """Fixed bearer tokens, each with its caller. `env:NAME` reads a token from the environment."""

    def __init__(self, callers: Mapping[str, Caller]) -> None:
        self._callers = {_digest(_secret(token)): caller for token, caller in callers.items()}
        if len(self._callers) < len(callers):
            raise ValueError("Two callers have the same token. Give each its own.")
        shared = tuple(f"{each.subject}/" for each in callers.values() if each.acts_for_users)
        for caller in callers.values():
            if caller.subject.startswith(shared):
                raise ValueError(f"{caller.subject!r} is also the subject of a token's user.")

    async def __call__(self, request: Request) -> Caller | None:
        given = _digest(_bearer(request))
        found = [each for key, each in self._callers.items() if hmac.compare_digest(key, given)]
        return found[0] if found else None


class Jwt:
    """Bearer tokens that are signed with `key`, or with a key from `jwks_url`.

    The claim `sub` is the subject. The claims `roles`, `parties` and `agents` are lists of names.
    """

    def __init__(
        self,
        key: str | None = None,
        *,
        jwks_url: str | None = None,
        algorithms: Sequence[str],
        issuer: str,
        audience: str,
    ) -> None:
        if (key is None) == (jwks_url is None):
            raise ValueError("Jwt needs either a key or a jwks_url.")
        known = jwt.algorithms.get_default_algorithms().keys() - {"none"}
        if not algorithms or not known.issuperset(algorithms):
            raise ValueError(f"Jwt's algorithms are a list from {', '.join(sorted(known))}.")
        if not (issuer and audience):
            raise ValueError("Jwt needs an issuer and an audience.")
        self._key = "" if key is None else _secret(key)
        try:
            self._keys = None if jwks_url is None else _SigningKeys(jwks_url, timeout=5)
            # Check the key now. Later, a wrong key would look as if every token were wrong.
            for name in () if self._keys else algorithms:
                jwt.get_algorithm_by_name(name).prepare_key(self._key)
        except (jwt.PyJWTError, ValueError, TypeError) as error:
            what = "jwks_url" if key is None else "key"
            raise ValueError(f"Jwt's {what} cannot be used: {error}") from None
        self._checks: dict[str, Any] = {
            "algorithms": list(algorithms),
            "issuer": issuer,
            "audience": audience,
            "options": {"require": ["exp", "sub"]},
        }

    async def __call__(self, request: Request) -> Caller | None:
        if not (token := _bearer(request)):
            return None
        try:
            claims = jwt.decode(token, await self._key_for(token), **self._checks)
            roles = _names(claims, "roles") or ()
            return Caller(
                claims["sub"],
                # An identity provider also lists the roles of other applications.
                [each for each in roles if each in ROLES] if "roles" in claims else ["user"],
                _names(claims, "parties") or (),
                _names(claims, "agents"),
                expires_at=float(claims["exp"]),
            )
        except (jwt.PyJWTError, ValueError, OverflowError) as error:
            raise HttpError(401, "unauthorized", f"The token was refused: {error}") from None

    async def _key_for(self, token: str) -> Any:
        if self._keys is None:
            return self._key
        return await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token)


class _SigningKeys(jwt.PyJWKClient):
    """PyJWT raises one error both for a useless key set and for a token's unknown key."""

    def get_signing_keys(self, refresh: bool = False) -> list[jwt.PyJWK]:
        try:
            return super().get_signing_keys(refresh)
        except Exception as error:
            logger(cause=str(error)).warning("The signing keys cannot be read")
            raise HttpError(503, "auth_unavailable", "The signing keys cannot be read.") from None


async def authenticate(auth: Auth, request: Request) -> Caller:
    """The request's caller, or the user that it acts for."""
    if (caller := await auth(request)) is None:
        raise HttpError(401, "unauthorized", "Send a valid token as `Authorization: Bearer ...`.")
    if not caller.acts_for_users:
        return caller
    user = request.headers.get("x-makaio-user", "")
    if not 0 < len(user) <= _MAX_SUBJECT:
        raise invalid(f"This token needs X-Makaio-User, of 1 to {_MAX_SUBJECT} characters.")
    subject = f"{caller.subject}/{user}"
    return replace(caller, subject=subject, roles=["user"], parties=(), acts_for_users=False)


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _secret(given: str) -> str:
    name = given.removeprefix("env:")
    if secret := (given if name == given else os.environ.get(name, "")).strip():
        return secret
    raise ValueError(f"The environment variable {name} is not set." if name else "A key is empty.")


def _names(claims: Mapping[str, Any], claim: str) -> list[str] | None:
    names = claims.get(claim)
    if names is None or (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        return names
    raise ValueError(f"The claim {claim} is not a list of names.")
