-- A past run for each row of `past`, with all the rows that a delivered run leaves.
INSERT INTO host_runs (id, trigger_name, position, events, state, agreement_id, started_at, finished_at, result)
SELECT run_id, trigger_name, position, 1, past.state, agreement_id, at, at,
       json_object('trigger', trigger_name, 'event', events.name, 'eventId', event_id, 'runId', run_id,
                   'status', past.state, 'startedAt', timestamp, 'finishedAt', timestamp, 'output', data)
FROM past JOIN events USING (seq) JOIN host_triggers ON host_triggers.name = trigger_name ORDER BY position;

INSERT INTO host_events (trigger_name, position, event_id, event_id_digest, accepted_at, fate, reason, settled_at, run_id, event)
SELECT trigger_name, position, json_quote(event_id), digest, at, 'run', '"it passed the gate"', at, run_id,
       json_object('eventId', event_id, 'name', name, 'timestamp', timestamp, 'data', json(data))
FROM past JOIN events USING (seq) ORDER BY position;

INSERT INTO host_attempts (run_id, number, trigger_name, started_at, finished_at, outcome, cost)
SELECT run_id, 1, trigger_name, at, at, iif(state = 'failed', state, 'answered'), cost FROM past;

INSERT INTO host_delivery_outcomes (run_id, id, destination, created_at, state, settled_at, sent)
SELECT run_id, 'msg' || substr(run_id, 4), 'hook', at, 'delivered', at, 0 FROM past;

INSERT INTO host_keys (trigger_name, event_key, seen_at) SELECT trigger_name, digest, 0 FROM past;

INSERT INTO host_fingerprints (run_id, fingerprint, made_at) SELECT run_id, digest, at FROM past;

INSERT INTO host_run_totals
SELECT at - at % 150000, trigger_name, '', SUM(state = 'succeeded'), SUM(state = 'failed'), SUM(COALESCE(cost, 0)), 0
FROM past GROUP BY 1, 2;

UPDATE host_triggers SET accepted = (SELECT MAX(position) FROM past), finished = (SELECT MAX(position) FROM past);
DROP TABLE past;
