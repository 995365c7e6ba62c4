-- What the built-in tools `memory` and `todo` keep.

CREATE TABLE tarry.memories (
    id           text COLLATE "C" PRIMARY KEY,  -- the step that wrote it, so a retry adds nothing
    tenant       text NOT NULL,
    agent        text NOT NULL,
    text         text,
    created_at   timestamptz NOT NULL,
    forgotten_by text,                          -- a step; the row stays, so a late retry cannot bring it back
    words        tsvector GENERATED ALWAYS AS (to_tsvector('english', text)) STORED,
    CONSTRAINT forgotten_memory_has_no_text CHECK ((forgotten_by IS NULL) = (text IS NOT NULL))
);
CREATE INDEX memories_by_agent ON tarry.memories (tenant, agent, created_at) WHERE text IS NOT NULL;

CREATE TABLE tarry.todos (
    conversation_id text COLLATE "C" PRIMARY KEY,
    seq             integer NOT NULL,           -- where the call that wrote it stands in the history
    items           json NOT NULL
);
