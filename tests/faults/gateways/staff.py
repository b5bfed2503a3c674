"""Those who answer parked calls, read audits, and try their roles on another tenant."""

import time
from urllib.parse import urlencode

from tests.faults.gateways.protocols import AGENT

_ALL_SESSIONS = f"{AGENT}/threads?all=true"


async def sending_yes(caller, approval, request):
    """Await the request, and note its yes unless that was clearly refused."""
    yes = {"call": approval["toolCallId"], "approval": approval["approvalId"]}
    yes |= {"kind": approval["kind"], "by": caller.subject, "tenant": caller.tenant}
    caller.evidence.yeses.append(yes := yes | {"at": time.time(), "refused": False})
    reply = await request
    # After a 409 it may still count: a replica may have stored it and then died.
    yes["refused"] = reply.status in (403, 404) and not reply.unsure
    return reply


def _answerable(approvals):
    for each in approvals:
        if each.get("answers"):
            yield each
        yield from _answerable(each.get("waitingOn") or ())


class Staff:
    """An approver or an operator. `stranger` has the same name and role in another tenant."""

    def __init__(self, caller, stranger):
        self._caller, self._stranger = caller, stranger
        self._evidence, self._dice = caller.evidence, caller.dice

    async def answer_calls(self):
        listed = await self._caller.request("GET", "/approvals")
        for approval in _answerable(listed.json.get("approvals", ())):
            path = f"{AGENT}/approvals/{approval['approvalId']}"
            if self._dice.random() < 0.1:
                await self._try_as_stranger("GET", f"{path}/messages")
                await self._try_as_stranger("POST", path, {"action": "deny"})
            # A wait gives the user, and the other approver, a chance to answer first.
            if self._dice.random() < 0.6:
                await self._answer(path, approval)

    async def _answer(self, path, approval):
        caller, unknown = self._caller, approval["kind"] == "outcome_unknown"
        actions = ["allow", "deny", "result"] if unknown else ["allow"] * 9 + ["deny"]
        if not (actions := [each for each in actions if each in approval["answers"]]):
            return
        # One who has agreed may still deny, but would then nearly always be first.
        if not unknown and "allow" not in actions:
            return
        action = self._dice.choice(actions)
        body = {"action": action} | ({"output": "It was paid."} if action == "result" else {})
        request = caller.request("POST", path, body)
        reply = await (sending_yes(caller, approval, request) if action == "allow" else request)
        self._evidence.used["unknown outcomes"] += unknown and reply.ok

    async def look_at_a_session(self):
        """For an operator."""
        listed = await self._caller.request("GET", f"{_ALL_SESSIONS}&limit=10")
        if sessions := listed.json.get("sessions"):
            view = self._dice.choice(["", "/audit", "/timeline", "/export"])
            path = _session_path(self._dice.choice(sessions)["sessionId"], view)
            await self._caller.request("GET", path)
            await self._try_as_stranger("GET", path)

    async def _try_as_stranger(self, method, path, body=None):
        self._evidence.used["tries at another tenant"] += 1
        if (await self._stranger.request(method, path, body)).ok:
            self._evidence.crossings.append(f"{self._stranger.tenant} was allowed {method} {path}.")

    async def read_audits(self):
        """For an operator: every session's audit, and those that deletes have kept."""
        # A session that expires meanwhile moves in the list, so list again until nothing is new.
        read = set()
        while unread := await self._sessions() - read:
            for session_id, is_deleted in sorted(unread):
                self._evidence.used["kept audits"] += is_deleted
                audit = await self._read(_session_path(session_id, "/audit"))
                allowed = [each for each in audit.get("decisions", ()) if each["action"] == "allow"]
                self._evidence.audited |= {(self._caller.tenant, x["toolCallId"]) for x in allowed}
            read |= unread

    async def _sessions(self):
        """Each session's id, and whether it is deleted."""
        found, page = set(), {"next": ""}
        while page.get("next") is not None:
            after = urlencode({"after": page["next"]}) if page["next"] else ""
            page = await self._read(f"{_ALL_SESSIONS}&{after}")
            found |= {(x["sessionId"], x["status"] == "deleted") for x in page.get("sessions", ())}
        return found

    async def _read(self, path):
        reply = await self._caller.request("GET", path)
        # A chat that made no call may be removed after it was listed.
        if reply.status not in (200, 404):
            self._evidence.failures.append(f"GET {path} gave {reply.status}: {reply.text:.200}")
        return reply.json


def _session_path(session_id, view):
    return f"{AGENT}/threads/-{view}?{urlencode({'session': session_id})}"
