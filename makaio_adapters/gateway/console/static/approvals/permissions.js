// Whether a person may answer a call. The gateway enforces the same rules, in permissions.py.

/** @import { ServedAgent, Approval, Me } from "../gateway/payloads.js" */

/**
 * `allow` also covers giving a result. `explain` is a denial in the person's own words.
 * @param {Me} me
 * @param {Pick<ServedAgent, "selfApprove" | "userAnswers">} agent
 * @param {Approval} approval
 */
export function permissions(me, agent, approval) {
  const { kind } = approval;
  const ownThread = approval.principal === me.subject;
  const owns = ownThread && me.roles.includes("user");
  const askedOfUser = approval.fromMessage || agent.userAnswers.includes(approval.toolName);
  const runs = Boolean(me.answersAll || (owns && kind === "external" && askedOfUser));
  const decides = hasRoleFor(me, approval);
  const allowsOwn = agent.selfApprove && (decides || (owns && kind === "confirm"));
  return {
    allow: runs || (ownThread ? allowsOwn : decides),
    deny: runs || decides || (owns && ["confirm", "escalate", "defer"].includes(kind)),
    explain: runs || decides,
  };
}

/**
 * @param {Me} me
 * @param {Approval} approval
 */
function hasRoleFor({ roles, parties }, { kind, to = "", fromMessage }) {
  if (kind === "confirm") return roles.includes("approver");
  if (kind === "escalate") return roles.includes("approver") && parties.includes(to);
  return roles.includes("operator") && !fromMessage;
}
