-- The outbox: one row for each event and subscriber, written with the event. A row is deleted once it
-- is delivered, so the table holds only what is still owed and what was given up.
CREATE TABLE tarry.deliveries (
    id         text COLLATE "C" PRIMARY KEY,
    run_id     text COLLATE "C" NOT NULL,
    event_seq  integer NOT NULL,
    subscriber json NOT NULL,
    receiver   text COLLATE "C" NOT NULL        -- the same for one target, whatever the run or version
        GENERATED ALWAYS AS (md5((subscriber ->> 'kind') || (subscriber ->> 'settings'))) STORED,
    lane       text COLLATE "C"                 -- a run's deliveries in one lane go in order
        GENERATED ALWAYS AS (CASE subscriber ->> 'kind'
            WHEN 'observer' THEN subscriber ->> 'settings' WHEN 'hook' THEN 'hook' END) STORED,
    reminder   integer NOT NULL DEFAULT 0,      -- n for the nth reminder of the event
    owed_since timestamptz NOT NULL DEFAULT tarry.now(),
    due_at     timestamptz,                     -- the next attempt; under a claim, the end of its lease
    claim      text,
    attempts   integer NOT NULL DEFAULT 0,
    lost       integer NOT NULL DEFAULT 0,      -- claims in a row whose lease ran out
    error      text,                            -- the latest cause; never an address or a secret
    failed_at  timestamptz,
    CONSTRAINT delivery_is_due_or_given_up CHECK ((due_at IS NULL) <> (failed_at IS NULL))
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX deliveries_due ON tarry.deliveries (receiver, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_run ON tarry.deliveries (run_id, lane, event_seq);
CREATE INDEX deliveries_by_age ON tarry.deliveries (owed_since, id);

-- Where an interaction's card stands in Slack.
CREATE TABLE tarry.slack_messages (
    interaction_id text COLLATE "C" NOT NULL REFERENCES tarry.interactions ON DELETE CASCADE,
    receiver       text COLLATE "C" NOT NULL,
    event_seq      integer NOT NULL,            -- of interaction.opened, which its reminders repeat
    channel        text NOT NULL,
    ts             text NOT NULL,
    PRIMARY KEY (interaction_id, receiver)
);

ALTER TABLE tarry.users ADD slack_id text, ADD CONSTRAINT one_user_per_slack_id UNIQUE (tenant, slack_id);
