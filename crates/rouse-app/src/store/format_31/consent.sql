ALTER TABLE consent_requests RENAME TO approval_requests;
ALTER TABLE approval_requests ADD COLUMN decided_by TEXT;
INSERT INTO migrations VALUES ('agent_tokens', 31);

CREATE TABLE agent_trigger_owners (trigger_name TEXT PRIMARY KEY, token_hash TEXT NOT NULL);
-- A trigger belongs to the token of its latest approved request, or else of the one that waits. A
-- token that was made after the request only shares the name of the one that asked.
INSERT INTO agent_trigger_owners (trigger_name, token_hash)
SELECT request.trigger_name, token.hash
FROM approval_requests request JOIN agent_tokens token
    ON token.created_at <= request.asked_at
    AND substr(request.proposal, 1, 27 + length(request.trigger_name) + length(token.name))
        = '{"trigger":"' || request.trigger_name || '","askedBy":"' || token.name || '",'
WHERE request.position = (
    SELECT COALESCE(MAX(CASE WHEN state = 'approved' THEN position END),
                    MAX(CASE WHEN state = 'pending' THEN position END))
    FROM approval_requests WHERE trigger_name = request.trigger_name
);
