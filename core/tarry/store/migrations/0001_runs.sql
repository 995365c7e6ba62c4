-- A tour. A conversation is an append-only list of messages, with at most one active run. A run is
-- pinned to an agent version and goes turn by turn: one model step, then the tool steps it proposed.
-- A step may wait on an interaction. Everything that happens to a run is a numbered event.
--
-- Lock order. A transition is written by one statement. It first locks the root conversation, without
-- waiting, and writes nothing unless its revision is the one that was read. Heartbeats and republishing
-- touch only their own columns of steps, with SKIP LOCKED, so they never wait and cannot deadlock.
--
-- These tables have no foreign keys to one another: each transition writes its rows together, and
-- audit events must outlive the runs that `tarry prune` deletes. Values are json and never jsonb,
-- which would reorder keys and spoil prompt caching.

-- The one clock. Tests replace it to move time on.
CREATE FUNCTION tarry.now() RETURNS timestamptz LANGUAGE sql STABLE AS 'SELECT statement_timestamp()';

CREATE TABLE tarry.agent_versions (
    id           text PRIMARY KEY,
    agent        text NOT NULL,
    definition   json NOT NULL,
    published_at timestamptz NOT NULL,
    held_at      timestamptz NOT NULL
);
CREATE INDEX agent_versions_by_agent ON tarry.agent_versions (agent);

CREATE TABLE tarry.workers (
    id          text PRIMARY KEY,
    name        text NOT NULL,
    queues      text[] NOT NULL,
    versions    text[] NOT NULL,
    started_at  timestamptz NOT NULL,
    alive_until timestamptz NOT NULL
);

CREATE TABLE tarry.conversations (
    id         text COLLATE "C" PRIMARY KEY,
    tenant     text NOT NULL,
    name       text NOT NULL,                 -- the caller's conversation ID
    root_id    text COLLATE "C" NOT NULL,     -- itself, unless it is a child run's
    created_at timestamptz NOT NULL,
    revision   bigint NOT NULL,
    last_seq   integer NOT NULL,
    requesters text[] NOT NULL,               -- whom `self_approval: false` bars
    masked_values text[] NOT NULL,            -- of a root: to remove from the text that people see
    CONSTRAINT conversation_name_is_unique UNIQUE (tenant, name)
) WITH (fillfactor = 80);

CREATE TABLE tarry.runs (
    id              text COLLATE "C" PRIMARY KEY,
    conversation_id text COLLATE "C" NOT NULL,
    root_id         text COLLATE "C" NOT NULL,  -- the root conversation
    tenant          text NOT NULL,
    agent           text NOT NULL,
    agent_version   text NOT NULL,
    requested_by    text NOT NULL,
    title           text NOT NULL,              -- the start of the input, for lists
    created_at      timestamptz NOT NULL,
    metadata        json NOT NULL,
    limits          json,                       -- the request's own, below the agent's
    ancestors       text[] COLLATE "C" NOT NULL,  -- run IDs, root first
    parent_step_id  text COLLATE "C",
    status          text NOT NULL,
    enqueued        boolean NOT NULL,           -- behind another run of the conversation
    waiting_on      text,
    stopping        text,                       -- the stop reason, while running tools finish
    stop_reason     text,
    output          json,
    error           text,
    unread          json NOT NULL,              -- input that has not entered the history
    turn            integer NOT NULL,
    last_event      integer NOT NULL,
    last_seq        integer,                    -- where the history stood when the run ended
    model_steps     integer NOT NULL,
    tool_calls      integer NOT NULL,
    input_tokens    bigint NOT NULL,
    output_tokens   bigint NOT NULL,
    cost_usd        double precision NOT NULL,
    corrections     integer NOT NULL,           -- of an answer that did not fit `output`
    overflow        text,                       -- how far the cure for a context-length error has got
    deadline        timestamptz,
    ended_at        timestamptz,
    CONSTRAINT ended_run_has_a_stop_reason CHECK ((ended_at IS NULL) = (stop_reason IS NULL))
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
CREATE UNIQUE INDEX one_active_run_per_conversation ON tarry.runs (conversation_id)
    WHERE ended_at IS NULL AND NOT enqueued;
CREATE INDEX runs_by_root ON tarry.runs (root_id, ended_at);
CREATE INDEX runs_by_tenant ON tarry.runs (tenant, created_at, id);
CREATE INDEX runs_due ON tarry.runs (deadline) WHERE deadline IS NOT NULL;

-- Model step n of run R is R.n, and its i-th call is R.n.i. Since '/' follows '.' in the C collation,
-- `id >= X AND id < X || '/'` finds the steps of a run or a turn by the primary key.
CREATE TABLE tarry.steps (
    id              text COLLATE "C" PRIMARY KEY,
    run_id          text COLLATE "C" NOT NULL,
    turn            integer NOT NULL,
    position        integer NOT NULL,           -- 0 for the model step
    created_at      timestamptz NOT NULL,
    attempt_limit   integer NOT NULL,
    state           text NOT NULL,
    wait            text,                       -- what a waiting step waits on
    due_at          timestamptz,                -- when that wait ends by itself
    error           text,                       -- the latest cause, with masked values removed
    message_seq     integer,                    -- where its reply or result stands in the history
    ended_at        timestamptz,

    tool            text,                       -- NULL for a model step
    call_id         text,                       -- the provider's, sent back unchanged
    effect          text NOT NULL,
    parallel        boolean NOT NULL,
    args            json,                       -- whole: leave out `masked` before showing them
    masked          text[] NOT NULL,

    asks            json NOT NULL,              -- the rules that must all be met
    votes           json NOT NULL,              -- for the arguments as they are now
    edited          boolean NOT NULL,
    interactions    integer NOT NULL,           -- how many it has opened

    queue           text,
    published_at    timestamptz,
    republished     integer NOT NULL,

    attempt         integer NOT NULL,
    claim           text,
    worker          text,
    claimed_at      timestamptz,
    lease_until     timestamptz,
    started         boolean NOT NULL,           -- the started mark of the current claim
    doubts          integer NOT NULL,           -- attempts whose effect may have happened
    adrift          text,                       -- the lost claim whose late result would still count
    abandoned       boolean NOT NULL,           -- some attempt's body was left running
    reconciling     boolean NOT NULL,
    rerun           boolean NOT NULL,           -- a run_again that is not yet used up
    put_back        integer NOT NULL,

    callback_secret text,
    called_back     boolean NOT NULL,
    callback_result json,                       -- one that came before the step had parked
    CONSTRAINT running_step_has_a_lease CHECK ((state = 'running') = (lease_until IS NOT NULL))
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE INDEX steps_ready ON tarry.steps (queue, published_at) WHERE state = 'ready';
CREATE INDEX steps_running ON tarry.steps (lease_until) WHERE lease_until IS NOT NULL;
CREATE INDEX steps_due ON tarry.steps (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE tarry.interactions (
    id           text COLLATE "C" PRIMARY KEY,
    run_id       text COLLATE "C" NOT NULL,
    step_id      text COLLATE "C" NOT NULL,
    tenant       text NOT NULL,
    agent        text NOT NULL,
    requested_by text NOT NULL,
    kind         text NOT NULL,
    tool         text NOT NULL,
    args         json NOT NULL,                 -- never the masked ones
    masked       text[] NOT NULL,
    rule         json NOT NULL,
    approvers    text[] NOT NULL,
    allowed      text[] NOT NULL,
    created_at   timestamptz NOT NULL,
    status       text NOT NULL,
    revision     integer NOT NULL,
    parameters   json,                          -- the schema for edits, where it is not the pinned one
    prompt       text,
    options      text[] NOT NULL,
    preview      text,
    barred       text[] NOT NULL,               -- by `self_approval: false`
    voters       text[] NOT NULL,               -- whose votes count towards the quorum now
    decisions    json NOT NULL,
    expires_at   timestamptz,
    closed_at    timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE INDEX interactions_by_run ON tarry.interactions (run_id);
CREATE INDEX interactions_by_tenant ON tarry.interactions (tenant, created_at, id);
CREATE INDEX interactions_by_urgency ON tarry.interactions
    (tenant, coalesce(expires_at, 'infinity'), created_at, id) WHERE status = 'pending';

-- A reply reserves the next seq for each of its calls, so results stand in call order whenever they come.
CREATE TABLE tarry.messages (
    conversation_id text COLLATE "C" NOT NULL,
    seq             integer NOT NULL,
    run_id          text COLLATE "C" NOT NULL,
    role            text NOT NULL,
    created_at      timestamptz NOT NULL,
    content         json,
    step_id         text COLLATE "C",
    actor           text,
    images          text[] NOT NULL,
    reply           text,                       -- as Pydantic AI serialises it; only workers read it
    format          smallint NOT NULL,
    tool            text,
    call_id         text,
    is_error        boolean NOT NULL,
    notice          text,                       -- for the model alone, after a result
    redacted        json,                       -- what people see, where `content` has a masked value
    PRIMARY KEY (conversation_id, seq)
);

CREATE TABLE tarry.images (
    conversation_id text COLLATE "C" NOT NULL,
    id              text NOT NULL,              -- a hash of the bytes
    media_type      text NOT NULL,
    data            text NOT NULL,              -- base64
    PRIMARY KEY (conversation_id, id)
);

CREATE TABLE tarry.events (
    run_id  text COLLATE "C" NOT NULL,
    seq     integer NOT NULL,
    tenant  text NOT NULL,
    type    text NOT NULL,
    at      timestamptz NOT NULL,
    actor   text NOT NULL,
    step_id text COLLATE "C",
    data    json NOT NULL,
    audit   boolean NOT NULL,                   -- part of the record of who allowed what
    PRIMARY KEY (run_id, seq)
);
CREATE INDEX events_audit ON tarry.events (tenant, at, run_id, seq) WHERE audit;

-- Written with the change that a request made, so its Idempotency-Key can never make a second one.
CREATE TABLE tarry.receipts (
    tenant      text NOT NULL,
    subject     text NOT NULL,
    key         text NOT NULL,
    fingerprint text NOT NULL,
    object_id   text NOT NULL,
    root_id     text COLLATE "C" NOT NULL,
    CONSTRAINT one_receipt_per_key PRIMARY KEY (tenant, subject, key)
);
CREATE INDEX receipts_by_root ON tarry.receipts (root_id);
