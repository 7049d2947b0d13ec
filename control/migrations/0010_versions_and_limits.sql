-- It goes up with each change of the settings.
ALTER TABLE environments ADD COLUMN version BIGINT NOT NULL DEFAULT 1;
ALTER TABLE routines ADD COLUMN version BIGINT NOT NULL DEFAULT 1;

-- The latest turn that it began, and what its turns have cost, in billionths of a dollar.
ALTER TABLE auto_fixes ADD COLUMN latest_turn BIGINT;
ALTER TABLE auto_fixes ADD COLUMN cost BIGINT NOT NULL DEFAULT 0;

-- Routines with no limit on cost get the defaults. A prompt cannot match, because its quotes are escaped.
UPDATE routines SET spec = REPLACE(
    REPLACE(spec, '"budget":{"max_cost_usd":null', '"budget":{"max_cost_usd":25.0'),
    '"limits":{"max_daily_cost_usd":null', '"limits":{"max_daily_cost_usd":100.0'
);
