-- The server's id for the subscription, and the agreement that asked for it. With them, a replica
-- that does not serve the trigger can tell its deliveries from those of an earlier subscription.
ALTER TABLE host_grants ADD COLUMN subscription_id TEXT;
ALTER TABLE host_grants ADD COLUMN agreement_id TEXT;
