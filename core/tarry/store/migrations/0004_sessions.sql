-- Who is signed in to the console. A link is a short session that can only be traded, once, for a real one.
CREATE TABLE tarry.sessions (
    hash       bytea PRIMARY KEY,             -- SHA-256 of the cookie, or of the link's code
    tenant     text NOT NULL,
    subject    text NOT NULL,
    token_id   text COLLATE "C" REFERENCES tarry.tokens ON DELETE CASCADE,  -- the session ends with it
    is_link    boolean NOT NULL,
    expires_at timestamptz NOT NULL,
    FOREIGN KEY (tenant, subject) REFERENCES tarry.users ON DELETE CASCADE
);
CREATE INDEX sessions_by_expiry ON tarry.sessions (expires_at);
