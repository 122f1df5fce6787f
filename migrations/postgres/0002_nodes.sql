-- The nodes of a cluster. A node holds an advisory lock under `lock_key` for as long as its session
-- lasts. Once `ended_ms` is set, what it held under that session passes to the others.
CREATE TABLE nodes (
    node           TEXT PRIMARY KEY,
    session        BIGINT NOT NULL,
    lock_key       INTEGER NOT NULL,
    wants_fallback BOOLEAN NOT NULL,
    ended_ms       BIGINT
);

-- The coordinator's pages, while a node cannot reach Redis. Losing them only begins a new epoch.
CREATE UNLOGGED TABLE pages (
    name    TEXT PRIMARY KEY,
    body    TEXT NOT NULL,
    ends_ms BIGINT NOT NULL
);
CREATE INDEX pages_by_end ON pages (ends_ms);
