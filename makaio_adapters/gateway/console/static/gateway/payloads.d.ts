// The fields of the gateway's payloads that the console reads. /openapi.json has them all.

export type Json = Record<string, unknown>;

export interface Me {
  subject: string;
  roles: string[];
  parties: string[];
  answersAll?: boolean;
}

export interface Agent {
  name: string;
  description: string;
  selfApprove: boolean;
  userAnswers: string[];
  answersByKind: Record<string, string[]>;
  maxMessageBytes: number;
}

export interface Usage {
  inputTokens: number;
  outputTokens: number;
  totalTokens: number;
  cost: number | null;
}

export interface Media {
  type: "image" | "document";
  source: { type: "base64"; data: string; mimeType: string } | { type: "url"; url: string };
}

export type Block =
  | Media
  | { type: "text" | "reasoning"; content: string }
  | { type: "tool_call"; toolCallId: string; name: string; args: Json }
  | { type: "tool_output"; toolCallId: string; output: string; isError?: boolean };

export interface Message {
  role: string;
  blocks: Block[];
  id?: string;
  kind?: string;
  call?: { toolName: string; args: Json; result: string; success: boolean };
  denied?: string[];
  background?: string[];
}

export interface Approval {
  approvalId: string;
  sessionId: string;
  principal?: string;
  toolCallId: string;
  toolName: string;
  args: Json;
  kind: string;
  prompt?: string;
  to?: string;
  signal?: string;
  expiresAt: number;
  waitingOn?: Approval[];
  background?: boolean;
  fromMessage?: boolean;
}

export type Resolution =
  | { action: "allow"; updatedInput?: Json }
  | { action: "deny"; message?: string }
  | { action: "result"; output: string };

export interface History {
  messages: Message[];
  offset: number;
  status: string;
  approvals: Approval[];
  usage: Usage;
  messageId?: string;
  partialId?: string;
  partialText: string;
  partialReasoning?: string;
  partialResults?: Message;
  waiting?: Message[];
}

export interface Ending {
  messageId: string;
  outcome: string;
  error?: string;
  errorCategory?: string;
  finishReason?: string;
  usage?: Usage;
}

interface OfCall {
  toolCallId: string;
  toolName: string;
}

interface EventData {
  snapshot: History;
  "agent.user_message.sent": { messageId: string; content: Message };
  "agent.turn.started": { messageId: string; content: Message };
  "agent.message_delta": { entryId: string; text: string };
  "agent.reasoning_delta": { entryId: string; content: string };
  "agent.message": { entryId: string; content: string };
  "agent.reasoning": { entryId: string; content: string };
  "agent.retry": { errorCategory: string; discard: boolean };
  "agent.usage": Omit<Usage, "cost"> & { cost?: number };
  "agent.tool.use": OfCall & { entryId: string; args: Json };
  "agent.tool.started": OfCall;
  "agent.tool.output": { toolCallId: string; output: string };
  "agent.tool.completed": OfCall & {
    result: string;
    success: boolean;
    denied?: boolean;
    background?: boolean;
  };
  "agent.paused": { turnId?: string; approvals: Approval[] };
  "agent.resumed": object;
  "agent.turn.completed": object;
  "agent.complete": Ending;
  "agent.rewound": object;
  "agent.session.closed": object;
}

export type ThreadEvent = {
  [Name in keyof EventData]: { name: Name; data: EventData[Name] & { clipped?: boolean } };
}[keyof EventData];

export interface Session {
  sessionId: string;
  principal?: string;
  title: string;
  status: string;
  updatedAt: number;
}

export interface Span {
  kind: string;
  name: string;
  startedAt?: number;
  endedAt?: number;
  outcome?: string;
  reason?: string;
  toolCallId?: string;
  usage?: Usage;
}

export interface Turn {
  turnId: string;
  title: string;
  startedAt?: number;
  endedAt?: number;
  outcome?: string;
  error?: string;
  errorCategory?: string;
  usage?: Usage;
  spans: Span[];
}

export interface Decision {
  toolCallId: string;
  action: string;
  basis?: string;
  by?: string;
  to?: string;
  updatedInput?: Json;
}
