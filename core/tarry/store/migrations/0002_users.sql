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
