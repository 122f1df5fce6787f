-- One entry for each journaled call. Request IDs sort by time.
--
-- `claim` is 'held' while the entry holds its key, and otherwise null. Nulls are distinct in a
-- unique index, so `journal_by_key` lets one entry at a time hold a key. `fingerprint` is a keyed
-- hash of the request. `status` is 0 if there was no reply. `node` sent the last attempt, and
-- `resends` lists the request IDs of the later attempts. `notes` and `resolution` are JSON. `reply`
-- is encrypted, and is empty if none was stored.
CREATE TABLE journal (
    request_id  TEXT PRIMARY KEY,
    upstream    TEXT NOT NULL,
    caller      TEXT NOT NULL,
    key         TEXT,
    claim       TEXT,
    fingerprint BLOB NOT NULL,
    stamp       TEXT,
    state       TEXT NOT NULL,
    status      INTEGER NOT NULL,
    node        TEXT NOT NULL,
    changed_ms  INTEGER NOT NULL,
    resends     TEXT NOT NULL,
    notes       TEXT NOT NULL,
    resolution  TEXT,
    reply       BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX journal_by_key ON journal (key, upstream, caller, claim) WHERE key IS NOT NULL;
CREATE INDEX journal_by_stamp ON journal (stamp) WHERE stamp IS NOT NULL;
CREATE INDEX journal_by_upstream ON journal (upstream, request_id);
CREATE INDEX journal_by_state ON journal (state, request_id, upstream);

-- The other texts by which an entry is found: its recorded headers, trace ID and later request IDs.
CREATE TABLE journal_terms (
    request_id TEXT NOT NULL REFERENCES journal ON DELETE CASCADE,
    term       TEXT NOT NULL,
    PRIMARY KEY (request_id, term)
) STRICT;
CREATE INDEX journal_terms_by_term ON journal_terms (term);
