-- The other nodes that a node knew of when it last had its session. While it has none, it goes on
-- only if at least half of them and itself together are in Redis.
ALTER TABLE nodes ADD COLUMN voters TEXT[] NOT NULL DEFAULT '{}';
