-- Who may ask. Groups and roles belong to the user, so a change takes effect on all of their tokens.
CREATE TABLE tarry.users (
    tenant  text NOT NULL,
    subject text NOT NULL,
    groups  text[] NOT NULL,
    roles   text[] NOT NULL,
    PRIMARY KEY (tenant, subject)
);

CREATE TABLE tarry.tokens (
    id         text COLLATE "C" PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,          -- SHA-256: the secret is random, so it needs no slow hash
    tenant     text NOT NULL,
    subject    text NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    FOREIGN KEY (tenant, subject) REFERENCES tarry.users ON DELETE CASCADE
);

-- For lists that want a few rows among a million parked ones. The next three hold nothing for a parked
-- run, and their columns change only in writes that already touch an index.
CREATE INDEX runs_ended ON tarry.runs (tenant, (stop_reason = 'completed'), created_at, id)
    WHERE ended_at IS NOT NULL;
CREATE INDEX runs_enqueued ON tarry.runs (id) WHERE enqueued;
CREATE INDEX interactions_settled ON tarry.interactions (tenant, status, created_at, id)
    WHERE status <> 'pending';

-- Whose inbox an interaction may be in, so that an empty inbox reads no rows. No group begins with a space.
CREATE FUNCTION tarry.audience(kind text, approvers text[], requested_by text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE approvers WHEN '{}' THEN '{" anyone"}' ELSE approvers END || CASE kind
        WHEN 'question' THEN ARRAY[' user ' || requested_by]
        WHEN 'unknown_outcome' THEN '{" admin"}'
    END
$$;
CREATE INDEX interactions_by_audience ON tarry.interactions
    USING gin (tarry.audience(kind, approvers, requested_by)) WHERE status = 'pending';
