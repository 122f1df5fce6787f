-- One entry for each journaled call. Request IDs sort by time.
--
-- `claim` is 'held' while the entry holds its key, and otherwise null. Nulls are distinct in a
-- unique index, so `journal_by_key` lets one entry at a time hold a key. `fingerprint` is a keyed
-- hash of the request. `status` is 0 if there was no reply. `node` sent the last attempt, and
-- `resends` lists the request IDs of the later attempts. `notes` and `resolution` are JSON. `reply`
-- is encrypted, and is empty if none was stored.
CREATE TABLE journal (
    request_id  TEXT COLLATE "C" PRIMARY KEY,
    upstream    TEXT COLLATE "C" NOT NULL,
    caller      TEXT COLLATE "C" NOT NULL,
    key         TEXT COLLATE "C",
    claim       TEXT,
    fingerprint BYTEA NOT NULL,
    stamp       TEXT COLLATE "C",
    state       TEXT COLLATE "C" NOT NULL,
    status      BIGINT NOT NULL,
    node        TEXT NOT NULL,
    changed_ms  BIGINT NOT NULL,
    resends     TEXT NOT NULL,
    notes       TEXT NOT NULL,
    resolution  TEXT,
    reply       BYTEA NOT NULL
);
CREATE UNIQUE INDEX journal_by_key ON journal (key, upstream, caller, claim) WHERE key IS NOT NULL;
CREATE INDEX journal_by_stamp ON journal (stamp) WHERE stamp IS NOT NULL;
CREATE INDEX journal_by_upstream ON journal (upstream, request_id);
CREATE INDEX journal_by_state ON journal (state, request_id, upstream);

-- The other texts by which an entry is found: its recorded headers, trace ID and later request IDs.
CREATE TABLE journal_terms (
    request_id TEXT COLLATE "C" NOT NULL REFERENCES journal ON DELETE CASCADE,
    term       TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (request_id, term)
);
CREATE INDEX journal_terms_by_term ON journal_terms (term);
